//! How the rest of the gateway talks to a subscription's task.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, timeout, timeout_at},
};

use tokio_util::task::LocalPoolHandle;

use super::{
    outbox::{self, Inbox, Outbox},
    task, wall_clock,
};
use crate::{
    engine::{BlockedBy, Blocker, Engine, Event, Fault, Session, Terms},
    jetstream::{Consumer, DeadLetters, Journal, JournalError, Link},
    model::{Policy, time::duration_to_proto},
    proto::api::{SubscriptionStatus, WorkRequest},
};

/// How long a status waits for JetStream before it makes do with what it knows.
const FRESH_WAIT: Duration = Duration::from_millis(500);

/// A subscription's task, with those of its connection, stays on one of these. They hand each other
/// every message, which costs about half as much again between threads.
static THREADS: LazyLock<LocalPoolHandle> = LazyLock::new(|| {
    LocalPoolHandle::new(std::thread::available_parallelism().map_or(1, usize::from))
});

/// A claim on a subscription. A task serves one; for another, a new task starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub name: String,
    pub incarnation: String,
    pub epoch: u64,
}

#[derive(Clone, PartialEq)]
pub(super) struct Orders {
    pub policy: Policy,
    pub mode: Mode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Run,
    /// Stop as soon as that disturbs no running work.
    Drain,
    Stop,
}

#[derive(Clone)]
pub(super) enum Phase {
    /// With what went wrong at the last try.
    Opening(Option<Blocker>),
    /// With its consumer, on the connection that it pulls on.
    Running(mpsc::Sender<Command>, Box<Consumer>),
    /// The ledger was written under this later epoch.
    Superseded(u64),
    Stopped,
}

pub(super) enum Command {
    Join(Session, Box<Terms>, Box<Outbox>),
    Event(Event),
    Look(Box<dyn FnOnce(&mut Engine) + Send>),
    Change(Box<dyn FnOnce(&mut Engine) -> OnCommit + Send>),
}

pub(super) type OnCommit = Box<dyn FnOnce() + Send>;

/// No engine runs at the moment. Holds the reason, if there is one beyond a change of owner.
#[derive(Debug)]
pub struct Unavailable(pub Option<Blocker>);

#[derive(Clone)]
pub struct Handle {
    pub assignment: Assignment,
    link: Link,
    orders: watch::Sender<Orders>,
    phase: watch::Receiver<Phase>,
    /// Held while a repair starts, so that two calls with one `request_id` start one.
    pub starting: Arc<tokio::sync::Mutex<()>>,
    /// As last counted.
    dead_letters: Arc<AtomicU64>,
}

impl Handle {
    pub fn start(link: Link, assignment: Assignment, policy: Policy) -> Self {
        let mode = Mode::Run;
        let (orders, obeyed) = watch::channel(Orders { policy, mode });
        let (report, phase) = watch::channel(Phase::Opening(None));
        let run = task::run(link.clone(), assignment.clone(), obeyed, report);
        THREADS.spawn_pinned(|| run);
        Self {
            assignment,
            link,
            orders,
            phase,
            starting: Arc::default(),
            dead_letters: Arc::default(),
        }
    }

    pub fn configure(&self, policy: &Policy) {
        self.orders.send_if_modified(|orders| {
            let changed = orders.policy != *policy;
            if changed {
                orders.policy = policy.clone();
            }
            changed
        });
    }

    /// Stops at once. What was not committed did not happen.
    pub fn stop(&self) {
        self.set_mode(Mode::Stop);
    }

    /// Stops leasing, and stops for good once no running work would be disturbed. Returns whether
    /// it has by the deadline. If not, it must be told to `stop` or to `resume`.
    pub async fn drain(&self, deadline: Instant) -> bool {
        self.set_mode(Mode::Drain);
        timeout_at(deadline, self.stopped()).await.is_ok()
    }

    pub fn resume(&self) {
        self.set_mode(Mode::Run);
    }

    fn set_mode(&self, mode: Mode) {
        self.orders.send_modify(|orders| orders.mode = mode);
    }

    pub async fn stopped(&self) {
        let mut phase = self.phase.clone();
        // An error means that the task is gone, which is as good.
        let _ = phase
            .wait_for(|phase| matches!(phase, Phase::Stopped))
            .await;
    }

    /// Also if it has panicked.
    pub fn has_stopped(&self) -> bool {
        self.phase.has_changed().is_err() || matches!(*self.phase.borrow(), Phase::Stopped)
    }

    pub fn superseded_by(&self) -> Option<u64> {
        match *self.phase.borrow() {
            Phase::Superseded(epoch) => Some(epoch),
            _ => None,
        }
    }

    fn commands(&self) -> Result<mpsc::Sender<Command>, Unavailable> {
        match &*self.phase.borrow() {
            Phase::Running(commands, _) => Ok(commands.clone()),
            Phase::Opening(blocker) => Err(Unavailable(blocker.clone())),
            Phase::Superseded(_) | Phase::Stopped => Err(Unavailable(None)),
        }
    }

    async fn ask<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> Result<T, Unavailable> {
        let (reply, answer) = oneshot::channel();
        // If it cannot be sent, the reply is dropped with it.
        let _ = self.commands()?.send(command(reply)).await;
        answer.await.map_err(|_| Unavailable(None))
    }

    pub async fn attach(&self, terms: Terms) -> Result<(Attachment, Inbox), Unavailable> {
        static SESSIONS: AtomicU64 = AtomicU64::new(0);
        let (commands, session) = (self.commands()?, SESSIONS.fetch_add(1, Ordering::Relaxed));
        let (outbox, inbox) = outbox::channel(terms.max_frame_bytes);
        let join = Command::Join(session, Box::new(terms), Box::new(outbox));
        commands.send(join).await.map_err(|_| Unavailable(None))?;
        Ok((Attachment { commands, session }, inbox))
    }

    pub fn policy(&self) -> Policy {
        self.orders.borrow().policy.clone()
    }

    pub async fn status(&self) -> Result<SubscriptionStatus, Unavailable> {
        self.commands()?;
        let (
            Assignment {
                name, incarnation, ..
            },
            policy,
        ) = (&self.assignment, self.policy());
        let consumer = Consumer::new(self.link.clone(), name, &policy);
        let journal = Journal::new(self.link.clone(), name, incarnation);
        let letters = DeadLetters::new(self.link.clone(), name);
        let (backlog, ledger, letters) = tokio::join!(
            timeout(FRESH_WAIT, consumer.backlog()),
            timeout(FRESH_WAIT, journal.state()),
            timeout(FRESH_WAIT, letters.count()),
        );
        if let Ok(Ok(count)) = letters {
            self.dead_letters.store(count, Ordering::Relaxed);
        }
        let backlog = backlog
            .ok()
            .and_then(|counted| counted.ok()?)
            .filter(|_| policy.live);
        let look = self.look(move |engine| {
            backlog
                .into_iter()
                .for_each(|count| engine.set_backlog(count));
            (engine.status(), engine.admitted_to())
        });
        let (mut status, mark) = look.await?;
        status.dead_letters = self.dead_letters.load(Ordering::Relaxed);
        if backlog.is_some_and(|count| count > 0)
            && let Ok(Ok(first)) = timeout(
                FRESH_WAIT,
                consumer.source.first_time(&policy.subjects, mark + 1),
            )
            .await
        {
            status.backlog_age = first.map(|first| duration_to_proto(wall_clock().since(first)));
        }
        let own = match &*self.phase.borrow() {
            Phase::Running(_, own) if status.blocked_by == BlockedBy::Consumer.name() => {
                Some(own.clone())
            }
            _ => None,
        };
        if let Some(own) = own
            && let Ok(Some(why)) = timeout(FRESH_WAIT, own.hindrance()).await
        {
            status.detail = why;
        }
        if let Some(outage) = self.link.outage() {
            Blocker::new(BlockedBy::Nats, outage).show(&mut status);
        } else if let Ok(Err(error @ JournalError::Missing(_))) = ledger {
            task::lost(name, &error).show(&mut status);
        }
        Ok(status)
    }

    /// Runs `look` between two events. It holds up all messages for as long as it takes.
    pub async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        // A caller who has stopped waiting needs no reply.
        self.ask(|reply| Command::Look(Box::new(|engine| drop(reply.send(look(engine))))))
            .await
    }

    /// As `look`, but returns once what it has changed is committed.
    pub async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let command = |reply: oneshot::Sender<T>| {
            Command::Change(Box::new(|engine| {
                let result = change(engine);
                Box::new(|| drop(reply.send(result)))
            }))
        };
        self.ask(command).await
    }
}

/// The sending half of a worker's stream. It must end with `leave`.
pub struct Attachment {
    commands: mpsc::Sender<Command>,
    session: Session,
}

impl Attachment {
    /// If the engine is gone, the inbox says so.
    pub async fn send(&self, frame: WorkRequest) {
        if frame == WorkRequest::default() {
            return;
        }
        let event = Event::Frame(self.session, Box::new(frame));
        let _ = self.commands.send(Command::Event(event)).await;
    }

    pub async fn leave(self, fault: Fault) {
        let event = Event::Left(self.session, fault);
        let _ = self.commands.send(Command::Event(event)).await;
    }
}
