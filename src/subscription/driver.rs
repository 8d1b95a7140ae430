//! Feeds an engine all that has happened, then carries out what it decides.

use std::{
    collections::HashMap,
    future::poll_fn,
    pin::pin,
    task::{Context, Poll},
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::{mpsc, oneshot, watch};

use super::{
    clock::Clock,
    handle::{Command, Mode, Orders},
    log::Log,
    outbox::{Outbox, Parting},
};
use crate::{
    engine::{Action, Engine, Event, Fault, Notice, Session},
    jetstream::{Consumer, DeadLetters, Feed, Journal, Outgoing},
    ledger::Ticket,
    policy::Time,
    proto::api::ResetResponse,
};

/// How much is taken from each source before the engine gets to act.
const BURST: usize = 1024;

pub(super) enum Exit {
    Stopped,
    Fenced,
    /// The policy names another consumer.
    Reopen,
}

pub(super) struct Stores {
    pub journal: Journal,
    pub dead_letters: DeadLetters,
    pub consumer: Consumer,
}

pub(super) struct Driver {
    engine: Engine,
    clock: Clock,
    stores: Stores,
    feed: Feed,
    /// Requests under way. The engine bounds their number.
    io: FuturesUnordered<BoxFuture<'static, Option<Event>>>,
    outboxes: HashMap<Session, Box<Outbox>>,
    resets: Vec<(Ticket, ResetResponse, oneshot::Sender<ResetResponse>)>,
    log: Log,
    /// Buffers, kept to spare their allocation.
    events: Vec<Event>,
    commands: Vec<Command>,
    actions: Vec<Action>,
}

impl Driver {
    pub fn new(name: &str, engine: Engine, clock: Clock, stores: Stores, feed: Feed) -> Self {
        Self {
            engine,
            clock,
            stores,
            feed,
            io: FuturesUnordered::new(),
            outboxes: HashMap::new(),
            resets: Vec::new(),
            log: Log::new(name),
            events: Vec::new(),
            commands: Vec::new(),
            actions: Vec::new(),
        }
    }

    pub async fn run(
        mut self,
        mut queue: mpsc::Receiver<Command>,
        orders: &mut watch::Receiver<Orders>,
    ) -> Exit {
        let mut alarm = pin!(tokio::time::sleep_until(tokio::time::Instant::now()));
        let mut mode = Mode::Run;
        self.configure_dead_letters();
        orders.mark_changed();
        let exit = loop {
            // Unconstrained, since tokio's budget would cut every burst at 128.
            let gathered = tokio::task::unconstrained(poll_fn(|cx| self.gather(cx, &mut queue)));
            let ordered = tokio::select! {
                biased;
                changed = orders.changed() => changed.map(|()| true),
                // Orders that were given before a command apply before it.
                () = gathered => orders.has_changed(),
                () = &mut alarm => Ok(false),
            };
            let Ok(ordered) = ordered else {
                break Exit::Stopped;
            };
            if ordered {
                let orders = orders.borrow_and_update().clone();
                mode = orders.mode;
                if let Err(exit) = self.follow(orders) {
                    break exit;
                }
            }
            let now = self.clock.now();
            self.tell_engine(now);
            if let Err(exit) = self.obey_engine(now) {
                break exit;
            }
            if mode == Mode::Drain && self.engine.is_drained() {
                break Exit::Stopped;
            }
            let wake = self.clock.instant(self.engine.next_wake());
            if alarm.is_elapsed() || wake < alarm.deadline() {
                alarm.as_mut().reset(wake);
            }
            // Lets the connection's task write what was just handed to it.
            tokio::task::yield_now().await;
        };
        drop((queue, self.outboxes));
        self.feed.close().await;
        exit
    }

    fn follow(&mut self, Orders { policy, mode }: Orders) -> Result<(), Exit> {
        if mode == Mode::Stop {
            return Err(Exit::Stopped);
        }
        let old = self.engine.policy();
        if (&policy.stream, &policy.adopt_consumer) != (&old.stream, &old.adopt_consumer) {
            return Err(Exit::Reopen);
        }
        if policy != *old {
            self.engine.configure(policy);
            self.configure_dead_letters();
        }
        self.engine.set_draining(mode == Mode::Drain);
        Ok(())
    }

    fn gather(&mut self, cx: &mut Context<'_>, queue: &mut mpsc::Receiver<Command>) -> Poll<()> {
        self.feed.poll(cx, BURST, &mut self.events);
        while let Poll::Ready(Some(event)) = self.io.poll_next_unpin(cx) {
            self.events.extend(event);
        }
        let _ = queue.poll_recv_many(cx, &mut self.commands, BURST);
        if self.events.is_empty() && self.commands.is_empty() {
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    fn tell_engine(&mut self, now: Time) {
        let engine = &mut self.engine;
        self.events
            .drain(..)
            .for_each(|event| engine.handle(now, event));
        // A caller who has stopped waiting needs no reply.
        for command in self.commands.drain(..) {
            match command {
                Command::Join(session, terms, outbox) => {
                    self.outboxes.insert(session, outbox);
                    engine.handle(now, Event::Joined(session, terms));
                }
                Command::Event(event) => engine.handle(now, event),
                Command::Status(backlog, reply) => {
                    backlog.into_iter().for_each(|n| engine.set_backlog(n));
                    let _ = reply.send(engine.status());
                }
                Command::Count(forget, reply) => drop(reply.send(engine.count(&forget))),
                Command::Forget(forget, reply) => {
                    let count = engine.count(&forget);
                    self.resets.push((engine.forget(&forget), count, reply));
                }
            }
        }
    }

    fn obey_engine(&mut self, now: Time) -> Result<(), Exit> {
        let mut actions = std::mem::take(&mut self.actions);
        actions.extend(self.engine.poll(now));
        let (mut outgoing, mut told) = (Vec::new(), Vec::new());
        for action in actions.drain(..) {
            match action {
                Action::Fenced => return Err(Exit::Fenced),
                Action::Note(note) => self.log.note(now, note),
                Action::Tell(session, notice) => self.tell_worker(session, notice, &mut told),
                Action::Pull { number, batch } => outgoing.push(Outgoing::Pull { number, batch }),
                Action::Reply(to, reply) => outgoing.push(Outgoing::Reply(to, reply)),
                request => self.request(request, &mut outgoing),
            }
        }
        self.actions = actions;
        if !outgoing.is_empty() {
            self.feed.send(outgoing);
        }
        told.into_iter()
            .for_each(|session| self.flush(now, session));
        let committed = |(ticket, ..): &mut (Ticket, _, _)| self.engine.has_committed(*ticket);
        for (_, count, reply) in self.resets.extract_if(.., committed) {
            let _ = reply.send(count);
        }
        self.log.trouble(self.engine.trouble());
        Ok(())
    }

    fn tell_worker(&mut self, session: Session, notice: Notice, told: &mut Vec<Session>) {
        let is_last = matches!(notice, Notice::End(_));
        if let Some(outbox) = self.outboxes.get_mut(&session) {
            if outbox.is_empty() {
                told.push(session);
            }
            outbox.push(notice);
        }
        if is_last {
            self.outboxes.remove(&session);
        }
    }

    fn flush(&mut self, now: Time, session: Session) {
        let Some(outbox) = self.outboxes.get_mut(&session) else {
            return;
        };
        outbox.flush();
        if outbox.is_overfull() {
            outbox.end(Parting::NotReading);
            self.outboxes.remove(&session);
            self.engine.handle(now, Event::Left(session, Fault::Worker));
        }
    }

    /// Starts a request whose answer is an event.
    fn request(&mut self, action: Action, outgoing: &mut Vec<Outgoing>) {
        let Stores {
            journal,
            dead_letters,
            consumer,
        } = &self.stores;
        if let Action::Ledger(request) = action {
            let journal = journal.clone();
            return self.start(async move { journal.serve(request).await.map(Event::Ledger) });
        }
        let (consumer, dead_letters) = (consumer.clone(), dead_letters.clone());
        let policy = self.engine.policy().dead_letter;
        let (marker, replies_sent) = oneshot::channel();
        if matches!(action, Action::ChangeConsumer(..)) {
            outgoing.push(Outgoing::Marker(marker));
        }
        self.start(async move {
            let source = &consumer.source;
            Some(match action {
                Action::Probe(round, probe) => Event::Probed(round, consumer.probe(probe).await),
                Action::Scan {
                    round,
                    from,
                    filter,
                } => Event::Scanned(round, source.scan(from, &filter).await),
                Action::Fetch(position) => {
                    Event::Fetched(position, source.fetch(position.sequence).await)
                }
                Action::ChangeConsumer(round, change) => {
                    let result = match replies_sent.await {
                        Ok(()) => consumer.change(change).await.map_err(|e| e.to_string()),
                        Err(_) => Err("the connection is behind".to_owned()),
                    };
                    Event::ConsumerChanged(round, result)
                }
                Action::Bury(burial) => {
                    let position = burial.position;
                    let result = dead_letters.bury(*burial, policy, source).await;
                    Event::Buried(position, result.map_err(|e| e.to_string()))
                }
                _ => return None,
            })
        });
    }

    /// If this fails, the first dead letter tries again.
    fn configure_dead_letters(&mut self) {
        let (store, policy) = (
            self.stores.dead_letters.clone(),
            self.engine.policy().clone(),
        );
        self.start(async move {
            if let Err(error) = store.configure(policy.dead_letter, &policy.stream).await {
                tracing::warn!(stream = policy.stream, %error, "the dead-letter stream is not set up yet");
            }
            None
        });
    }

    fn start(&mut self, request: impl Future<Output = Option<Event>> + Send + 'static) {
        self.io.push(Box::pin(request));
    }
}
