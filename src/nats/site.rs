//! What a replica has learned of the JetStream that it uses, and of its own service there. All of
//! its connections share it.

use std::sync::{PoisonError, RwLock};

use tokio::sync::watch;

use super::{ack_subject::SHORT_ROOT, reserve::Reserve};
use crate::ledger::Level;

pub struct Site {
    domain: RwLock<String>,
    level: RwLock<Level>,
    /// How the server's ack subjects start.
    pub(super) ack_root: watch::Sender<String>,
    pub reserve: Reserve,
}

impl Default for Site {
    fn default() -> Self {
        Self {
            domain: RwLock::default(),
            level: RwLock::new(Level::FIRST),
            ack_root: watch::Sender::new(SHORT_ROOT.to_owned()),
            reserve: Reserve::default(),
        }
    }
}

impl Site {
    /// Empty if JetStream has none.
    pub fn domain(&self) -> String {
        (self.domain.read().unwrap_or_else(PoisonError::into_inner)).clone()
    }

    pub fn set_domain(&self, domain: String) {
        *self.domain.write().unwrap_or_else(PoisonError::into_inner) = domain;
    }

    /// What every live replica can read.
    pub fn level(&self) -> Level {
        *self.level.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_level(&self, level: Level) {
        *self.level.write().unwrap_or_else(PoisonError::into_inner) = level;
    }

    /// Whether acks name the domain and the account, and so reach no other site's consumer.
    pub fn has_long_acks(&self) -> bool {
        *self.ack_root.borrow() != SHORT_ROOT
    }

    pub(super) fn set_ack_root(&self, root: &str) {
        self.ack_root.send_replace(root.to_owned());
    }
}
