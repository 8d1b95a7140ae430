//! The dead letters that keep the later messages of their keys waiting.

use std::{collections::BTreeMap, ops::Bound};

use super::tables::Hash;
use crate::proto::store::{Hold, Position};

/// A hold's key, and the position of its dead letter.
pub type HoldName = (Hash, Position);

#[derive(Default)]
pub struct Holds(BTreeMap<HoldName, Hold>);

impl Holds {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: HoldName) -> Option<&Hold> {
        self.0.get(&name)
    }

    /// The first dead letter of this key that came before a position. That of an earlier stream
    /// may have a higher sequence.
    pub fn before(&self, key: Hash, position: Position) -> Option<&Hold> {
        let mut holds = self
            .0
            .range((key, Position::default())..=(key, *Position::LIVE.end()));
        let found = holds.find(|((_, own), _)| *own < position || own.time < position.time);
        found.map(|(_, hold)| hold)
    }

    /// In the order of their names. `None` starts at the first.
    pub fn after(&self, name: Option<HoldName>) -> impl Iterator<Item = (HoldName, &Hold)> {
        let later = (
            name.map_or(Bound::Unbounded, Bound::Excluded),
            Bound::Unbounded,
        );
        self.0.range(later).map(|(&name, hold)| (name, hold))
    }

    pub(super) fn set(&mut self, key: Hash, hold: Hold) {
        let name = (key, hold.position.unwrap_or_default());
        if hold.released {
            self.0.remove(&name);
        } else {
            self.0.insert(name, hold);
        }
    }
}
