//! What passes between a subscription's handle and its task.

use tokio::sync::mpsc;

use super::{command::Command, outbox::Outbox, query::Query};
use crate::{
    engine::{Event, Session, Terms},
    model::Policy,
    nats::Consumer,
    translate::Blocker,
};

/// A claim on a subscription. A task serves one claim; for another, a new task starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub name: String,
    pub incarnation: String,
    pub epoch: u64,
}

/// What the task is to do. Only the newest orders count.
#[derive(Clone, PartialEq)]
pub(super) struct Orders {
    pub policy: Policy,
    pub mode: Mode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Run,
    /// Stop as soon as stopping disturbs no running work.
    Drain,
    Stop,
}

/// What the task is doing.
#[derive(Clone)]
pub(super) enum Phase {
    /// With what went wrong at the last try.
    Opening(Option<Blocker>),
    /// With its consumer, on the connection that it pulls on.
    Running(mpsc::Sender<Mail>, Box<Consumer>),
    /// The ledger was written under this later epoch.
    Superseded(u64),
    Stopped,
}

/// What a running task takes from its queue, in the order of sending.
pub(super) enum Mail {
    Join(Session, Box<Terms>, Box<Outbox>),
    /// From a worker that has joined.
    Event(Event),
    Command(Box<Command>),
    Query(Box<Query>),
}
