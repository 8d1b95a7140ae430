//! Stores dead letters. A live message dies in four steps, each durable before the next: the ledger
//! orders its dead letter, the letter is stored, the ledger closes the message, and JetStream gets
//! a term.

use std::{collections::VecDeque, time::Duration};

use crate::{
    engine::{
        commit::{Commit, Effect},
        context::Context,
        io::{Action, NewLetter, Note, Reply},
        scheduler::Scheduler,
        table::{Finishing, Phase, Table},
        transfers::Transfers,
    },
    ledger::Ending,
    model::Time,
    proto::store::{Cause, Position},
};

const RETRY: Duration = Duration::from_secs(1);
/// How many unreadable messages are remembered. One that the ack floor has passed can come again,
/// from a consumer that was made anew or a server that forgot its acks.
const MAX_UNREADABLE: usize = 256;

#[derive(Default)]
pub struct DeadLetters {
    /// Messages whose death is committed. There are no more than are open.
    queue: VecDeque<Position>,
    storing: Transfers,
    /// No request starts before this.
    resume: Time,
    trouble: Option<String>,
}

impl DeadLetters {
    /// The ledger has committed that this message is dead.
    pub fn enqueue(&mut self, position: Position) {
        self.queue.push_back(position);
    }

    /// As `enqueue`, but a message that is to have no letter is closed at once.
    pub fn on_death_committed(
        &mut self,
        cx: &mut Context<'_>,
        scheduler: &mut Scheduler,
        position: Position,
    ) {
        let state = &cx.state().open[position].state;
        if state.is_discarded() {
            let reply = Some(Reply::Term).filter(|_| !state.orphaned);
            cx.ledger.close(position, Ending::Discarded);
            scheduler.close(cx, position, reply);
        } else {
            self.enqueue(position);
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, table: &Table) {
        while cx.now >= self.resume
            && let Some(&position) = self.queue.front()
            && let open = &cx.state().open[position]
            && self.storing.start(position, open.admission.size as usize)
        {
            self.queue.pop_front();
            let stream = cx
                .state()
                .settings
                .as_ref()
                .map_or("", |settings| &settings.stream);
            let new = NewLetter {
                position,
                letter: open.dead_letter(stream),
                body: table[position].body.clone(),
                copy: open.state.copy,
                orphaned: open.state.orphaned,
            };
            cx.act(Action::StoreLetter(Box::new(new)));
        }
    }

    pub fn on_stored(
        &mut self,
        cx: &mut Context<'_>,
        scheduler: &mut Scheduler,
        position: Position,
        result: Result<(), String>,
    ) {
        assert!(
            self.storing.end(position),
            "no dead letter was being stored for {position:?}"
        );
        if let Err(why) = result {
            // To the back, so that one too large for the room left does not hold up the others.
            self.queue.push_back(position);
            (self.resume, self.trouble) = (cx.now + RETRY, Some(why));
            return;
        }
        if cx.now >= self.resume {
            self.trouble = None;
        }
        let state = &cx.state().open[position].state;
        let cause = state
            .cause_of_death()
            .expect("only a dead message gets a dead letter");
        let orphaned = state.orphaned;
        if cause == Cause::Unreadable && !orphaned {
            cx.ledger.update_continuity(|continuity| {
                if continuity.unreadable.len() >= MAX_UNREADABLE {
                    continuity.unreadable.remove(0);
                }
                continuity.unreadable.push(position.sequence);
            });
        }
        let ending = if cause == Cause::Expired {
            Ending::Expired
        } else {
            Ending::Dead
        };
        let holds = cx.policy.holds_keys() && cause != Cause::Skipped && !orphaned;
        let closed = match scheduler.table()[position].identity.key {
            Some(_) if holds => cx.ledger.close_and_hold(position, ending),
            _ => cx.ledger.close(position, ending),
        };
        let id = closed.admission.id;
        scheduler.close(cx, position, Some(Reply::Term).filter(|_| !orphaned));
        cx.note(Note::Dead {
            id,
            sequence: position.sequence,
            cause,
        });
    }

    /// Why the last dead letter could not be stored.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    pub fn next_wake(&self, now: Time) -> Time {
        if self.resume > now {
            self.resume
        } else {
            Time::NEVER
        }
    }

    /// Panics unless each dead message is on its way exactly once.
    pub fn check_invariants(&self, table: &Table, commit: &Commit) {
        let uncommitted = commit.held().filter_map(|effect| match effect {
            Effect::StoreLetter(position) => Some(*position),
            _ => None,
        });
        let queued = self.queue.iter().copied();
        let mut on_the_way: Vec<_> = uncommitted
            .chain(queued)
            .chain(self.storing.positions())
            .collect();
        let is_dead = |phase| phase == Phase::Finishing(Finishing::DeadLetter);
        let dead = table.iter().filter(|(_, entry)| is_dead(entry.phase));
        let mut dead: Vec<_> = dead.map(|(position, _)| position).collect();
        on_the_way.sort_unstable();
        dead.sort_unstable();
        assert_eq!(on_the_way, dead, "each dead message gets one dead letter");
    }
}
