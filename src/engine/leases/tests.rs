use bytes::Bytes;

use super::{losses::Loss, *};
use crate::{
    engine::{
        commit::Effect,
        context::{Base, Context},
        flow::Flow,
        io::*,
        scheduler::Scheduler,
        table::{Phase, Wait},
        testing::*,
    },
    ledger::MessageState,
    model::{Message, Policy},
    proto::store::{Cause, FailureKind},
};

/// A delivery takes as many bytes as its payload.
struct Bare;

impl Encoder for Bare {
    fn prepare(&mut self, offer: Offer<'_>) -> usize {
        offer.body.payload().len()
    }

    fn finish(&mut self, _: &Message) -> Bytes {
        Bytes::new()
    }
}

/// The lease parts on a scheduler, with no consumer.
struct Rig {
    base: Base,
    scheduler: Scheduler,
    leases: Leases,
    outcomes: Outcomes,
    dispatcher: Dispatcher,
}

fn terms(max_in_flight: u32) -> Terms {
    Terms {
        worker_id: "w".into(),
        max_in_flight,
        max_frame_bytes: 10,
        max_in_flight_bytes: 1000,
        grace: 5 * SECOND,
        ..Terms::default()
    }
}

fn token(number: u64) -> Token {
    Token { run: 1, number }
}

impl Rig {
    /// One worker, whose leases for these payloads wait for their commit.
    fn new(change: impl FnOnce(&mut Policy), slots: u32, payloads: &[&str]) -> Self {
        let mut rig = Self {
            base: base(change),
            scheduler: Scheduler::new(START, 1 << 20),
            leases: Leases::default(),
            outcomes: Outcomes::default(),
            dispatcher: Dispatcher::new(Box::new(Bare)),
        };
        for payload in payloads {
            admit(&mut rig.base, &mut rig.scheduler, payload);
        }
        rig.worker(|cx, sessions| sessions.join(cx, 0, terms(slots)));
        let mut flow = Flow::new(rig.base.facts());
        let (leases, outcomes, scheduler) =
            (&mut rig.leases, &mut rig.outcomes, &mut rig.scheduler);
        let parts = Sessions {
            leases,
            outcomes,
            scheduler,
        };
        rig.dispatcher
            .dispatch(&mut rig.base.context(), parts, &mut flow, 0);
        rig
    }

    fn worker(&mut self, call: impl FnOnce(&mut Context<'_>, &mut Sessions<'_>)) {
        let (leases, outcomes, scheduler) =
            (&mut self.leases, &mut self.outcomes, &mut self.scheduler);
        call(
            &mut self.base.context(),
            &mut Sessions {
                leases,
                outcomes,
                scheduler,
            },
        );
        self.leases.check_invariants(self.scheduler.table());
    }

    fn ack(&mut self, session: Session, number: u64) {
        let outcomes = vec![(token(number).to_string(), Verdict::Ack)];
        let frame = Frame {
            outcomes,
            ..Frame::default()
        };
        self.worker(|cx, sessions| sessions.on_frame(cx, session, frame));
    }

    /// Commits, and returns what the workers then hear.
    fn notices(&mut self) -> Vec<Notice> {
        for effect in commit(&mut self.base) {
            match effect {
                Effect::Deliver(token, _, bytes) => {
                    self.leases.deliver(&mut self.base.context(), token, bytes);
                }
                Effect::Act(action) => self.base.context().act(action),
                _ => {}
            }
        }
        let notice = |action| match action {
            Action::Tell(_, notice) => Some(notice),
            _ => None,
        };
        actions(&mut self.base)
            .into_iter()
            .filter_map(notice)
            .collect()
    }

    fn phases(&mut self) -> Vec<Phase> {
        phases(&mut self.base, &mut self.scheduler)
    }

    fn state(&self, sequence: u64) -> &MessageState {
        &self.base.ledger.state().open[at(sequence)].state
    }
}

#[test]
fn the_oldest_are_leased_up_to_the_lower_of_the_two_limits() {
    let expected = [
        Phase::Leased(token(1)),
        Phase::Leased(token(2)),
        Phase::Ready,
    ];
    assert_eq!(Rig::new(|_| {}, 2, &["a"; 3]).phases(), expected);
    assert_eq!(
        Rig::new(|policy| policy.max_in_flight = 2, 9, &["a"; 3]).phases(),
        expected
    );
}

#[test]
fn a_message_that_no_worker_has_a_frame_for_fails_and_holds_up_no_other() {
    let mut rig = Rig::new(|_| {}, 1, &["more than ten bytes", "a"]);
    assert!(matches!(
        rig.phases()[..],
        [Phase::Waiting(Wait::Retry(_)), Phase::Leased(_)]
    ));
    assert_eq!(rig.state(1).failures[0].kind(), FailureKind::TooLarge);
}

#[test]
fn a_lease_that_is_taken_back_before_its_commit_is_never_sent_and_leaves_no_doubt() {
    let mut rig = Rig::new(|_| {}, 1, &["a"]);
    let frame = Frame {
        max_in_flight: Some(0),
        ..Frame::default()
    };
    rig.worker(|cx, sessions| sessions.on_frame(cx, 0, frame));
    assert_eq!((rig.notices(), rig.phases()), (vec![], vec![Phase::Ready]));
    assert_eq!(*rig.state(1), MessageState::default());
}

#[test]
fn only_its_own_worker_can_answer_a_lease_and_only_once_it_was_sent() {
    let mut rig = Rig::new(|_| {}, 1, &["a"]);
    let not_held = || Notice::Revoked(token(1).to_string(), Revocation::NotHeld);
    rig.ack(0, 1);
    assert_eq!(rig.notices(), [Notice::Delivery(Bytes::new()), not_held()]);
    let other = Terms {
        worker_id: "other".into(),
        ..terms(1)
    };
    rig.worker(|cx, sessions| sessions.join(cx, 1, other));
    rig.ack(1, 1);
    assert_eq!((rig.notices(), rig.phases().len()), (vec![not_held()], 1));
    rig.ack(0, 1);
    assert_eq!(rig.phases(), []);
}

#[test]
fn a_lease_that_times_out_keeps_its_slot_until_its_late_answer() {
    let mut rig = Rig::new(|policy| policy.timeout = SECOND, 1, &["a"]);
    rig.notices();
    rig.base.now = rig.leases.next_wake();
    rig.worker(|cx, sessions| sessions.fire_timers(cx));
    assert_eq!(
        rig.notices(),
        [Notice::Revoked(token(1).to_string(), Revocation::TimedOut)]
    );
    assert_eq!(
        (rig.base.now, rig.leases.workers()[&0].free()),
        (START + SECOND, 0)
    );
    rig.ack(0, 1);
    assert_eq!(
        (rig.leases.workers()[&0].free(), rig.state(1).attempts),
        (1, 1)
    );
}

#[test]
fn a_worker_that_comes_back_keeps_the_leases_that_it_names() {
    let mut rig = Rig::new(|_| {}, 2, &["a", "b"]);
    rig.notices();
    rig.worker(|cx, sessions| sessions.leave(cx, 0, Fault::Worker));
    assert_eq!(rig.leases.next_wake(), START + 5 * SECOND);
    let back = Terms {
        held_leases: vec![token(2).to_string(); 2],
        ..terms(2)
    };
    rig.worker(|cx, sessions| sessions.join(cx, 1, back));
    assert_eq!(rig.phases(), [Phase::Ready, Phase::Leased(token(2))]);
    assert_eq!((rig.state(1).in_doubt, rig.state(1).losses), (true, 0));
    assert_eq!(rig.notices(), [Notice::End(Farewell::Left)]);
}

#[test]
fn a_loss_counts_against_a_message_only_if_it_was_alone_on_a_trusted_worker() {
    for (together, was_trusted, cause) in [
        (1, true, Some(Cause::WorkerLost)),
        (2, true, None),
        (1, false, None),
    ] {
        let loss = Loss {
            together,
            was_trusted,
            has_second_opinion: false,
        };
        let mut state = MessageState::default();
        (0..3).for_each(|_| loss.count_against(&mut state, START, 3));
        assert_eq!(
            (state.cause_of_death(), state.losses, state.group),
            (cause, 3, 1)
        );
    }
}
