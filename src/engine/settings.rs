//! Holds the policy against what the ledger was written under, and forgets on request.

use super::Engine;
use crate::{
    model::{Policy, Selector},
    proto::{
        api::ResetResponse,
        store::{Books, Settings},
    },
};

/// What a reset is to forget.
#[derive(Clone, Debug, Default)]
pub struct Forget {
    pub ids: bool,
    pub versions: bool,
    /// With `versions`: only this key's.
    pub key: Option<String>,
}

impl Engine {
    /// Goes on under another policy for the same stream, disturbing no running work.
    pub fn configure(&mut self, policy: Policy) {
        let reordered = policy.ordered != self.policy.ordered;
        self.workers
            .values_mut()
            .for_each(|worker| worker.cap = policy.max_in_flight);
        self.policy = policy;
        if reordered {
            self.requeue();
        }
        self.adopt_settings();
    }

    /// Takes on the policy's selectors, unless the ledger holds state that they would misread.
    pub(super) fn adopt_settings(&mut self) {
        let text = |by: &Option<Selector>| by.iter().map(Selector::to_string).collect();
        let old = self.ledger.state().settings.clone();
        let base = old.clone().unwrap_or_else(|| Settings {
            subjects: self.policy.subjects.clone(),
            hash_key0: self.rng.u64(..),
            hash_key1: self.rng.u64(..),
            ..Settings::default()
        });
        let new = Settings {
            stream: self.policy.stream.clone(),
            id: text(&self.policy.id),
            key: text(&self.policy.key),
            version: text(&self.policy.version),
            ..base
        };
        self.mismatch = old.as_ref().and_then(|old| self.conflict(old, &new));
        if self.mismatch.is_none() && old.as_ref() != Some(&new) {
            // The ledger holds nothing else of the old stream. First, in case of a crash between.
            if old.is_some_and(|old| old.stream != new.stream) {
                self.ledger.rewind(0, |books| *books = Books::default());
            }
            self.ledger.set_settings(new);
        }
        self.resync();
    }

    fn conflict(&self, old: &Settings, new: &Settings) -> Option<String> {
        let state = self.ledger.state();
        let (has_ids, has_keys) = (!state.done.is_empty(), !state.versions.entries().is_empty());
        [
            (
                "stream",
                &old.stream,
                &new.stream,
                has_ids || has_keys,
                "--ledger",
            ),
            ("id", &old.id, &new.id, has_ids, "--dedupe"),
            ("key", &old.key, &new.key, has_keys, "--versions"),
            (
                "version",
                &old.version,
                &new.version,
                has_keys,
                "--versions",
            ),
        ]
        .into_iter()
        .filter(|(_, old, new, ..)| old != new)
        .find_map(|(name, old, new, misread, flag)| {
            // Open messages were identified under the old selectors.
            let flag = if state.open.is_empty() {
                misread.then_some(flag)?
            } else {
                "--ledger"
            };
            let [old, new] = [old, new].map(|s| if s.is_empty() { "unset" } else { s });
            Some(format!(
                "`{name}` was {old} and is now {new}, which would misread the ledger; change it \
                 back, or run `ackgate reset` with {flag}"
            ))
        })
    }

    /// What a reset would forget. `open` is what a reset of the whole ledger would.
    pub fn count(&self, forget: &Forget) -> ResetResponse {
        let state = self.ledger.state();
        let keys = match &forget.key {
            Some(key) => state.versions.get(self.ledger.hash(key)).iter().len(),
            None => state.versions.entries().len(),
        };
        ResetResponse {
            ids: u64::from(forget.ids) * state.done.len() as u64,
            keys: u64::from(forget.versions) * keys as u64,
            open: state.open.len() as u64,
            ..ResetResponse::default()
        }
    }

    pub fn forget(&mut self, forget: &Forget) -> ResetResponse {
        let counted = self.count(forget);
        if forget.ids {
            self.ledger.forget_ids();
        }
        if forget.versions {
            let key = forget.key.as_ref().map(|key| self.ledger.hash(key));
            self.ledger.forget_versions(key);
        }
        self.adopt_settings();
        counted
    }
}
