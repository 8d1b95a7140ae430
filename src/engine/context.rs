//! What every part of the engine is given with each call: the time, the policy, the ledger, and
//! the way out for its actions.

use fastrand::Rng;

use super::{
    commit::{Commit, Effect},
    io::{Action, Note, Notice, Session},
};
use crate::{
    ledger::{Ledger, State},
    model::{Policy, Time},
};

/// For deciding, without changing anything.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub now: Time,
    pub policy: &'a Policy,
    pub state: &'a State,
}

/// For deciding and acting.
pub(super) struct Context<'a> {
    pub now: Time,
    pub policy: &'a Policy,
    pub ledger: &'a mut Ledger,
    /// Seeded from the ledger's run, so that a simulation replays.
    pub rng: &'a mut Rng,
    commit: &'a mut Commit,
    is_halted: bool,
    is_draining: bool,
}

/// Owns what a [`Context`] borrows. Only `Engine` holds one.
pub(super) struct Base {
    pub now: Time,
    pub policy: Policy,
    pub ledger: Ledger,
    pub commit: Commit,
    rng: Rng,
    /// The policy would misread the ledger, so nothing is pulled or leased.
    pub is_halted: bool,
    /// The subscription is being handed over, so no new work starts.
    pub is_draining: bool,
}

impl Base {
    pub fn new(policy: Policy, ledger: Ledger, now: Time) -> Self {
        Self {
            rng: Rng::with_seed(ledger.writer().run),
            now,
            policy,
            ledger,
            commit: Commit::default(),
            is_halted: false,
            is_draining: false,
        }
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts {
            now: self.now,
            policy: &self.policy,
            state: self.ledger.state(),
        }
    }

    pub fn context(&mut self) -> Context<'_> {
        Context {
            now: self.now,
            policy: &self.policy,
            ledger: &mut self.ledger,
            rng: &mut self.rng,
            commit: &mut self.commit,
            is_halted: self.is_halted,
            is_draining: self.is_draining,
        }
    }
}

impl Context<'_> {
    pub fn state(&self) -> &State {
        self.ledger.state()
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts {
            now: self.now,
            policy: self.policy,
            state: self.ledger.state(),
        }
    }

    /// Acts at once.
    pub fn act(&mut self, action: Action) {
        self.commit.act(action);
    }

    pub fn after_commit(&mut self, effect: Effect) {
        self.commit.hold(self.ledger, effect);
    }

    /// The next effect that is committed.
    pub fn next_effect(&mut self) -> Option<Effect> {
        self.commit.release(self.ledger)
    }

    /// Tells a worker, after the commit.
    pub fn tell(&mut self, session: Session, notice: Notice) {
        self.after_commit(Effect::Act(Action::Tell(session, notice)));
    }

    /// Writes to the log, after the commit.
    pub fn note(&mut self, note: Note) {
        self.after_commit(Effect::Act(Action::Note(note)));
    }

    pub fn is_halted(&self) -> bool {
        self.is_halted
    }

    /// Whether anything may be pulled, read or leased now.
    pub fn may_start_work(&self) -> bool {
        let is_congested = self.ledger.is_congested() || self.held() > self.max_held();
        !(self.is_halted || self.is_draining || self.policy.paused || is_congested)
    }

    /// Whether far more effects wait than the running work can account for.
    pub fn is_flooded(&self) -> bool {
        self.held() > 2 * self.max_held()
    }

    fn held(&self) -> usize {
        self.commit.held().len()
    }

    fn max_held(&self) -> usize {
        4 * self.policy.capacity() + 4096
    }
}
