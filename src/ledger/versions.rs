//! Each key's recorded version: 28 bytes each in a list, and a table of places in that list.

use hashbrown::hash_table::Entry;

use super::tables::{Hash, Index, List};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub struct Versioned {
    pub key: Hash,
    pub version: u64,
    /// The second of the last update.
    pub second: u32,
}

impl Versioned {
    pub const STORED: usize = 28;

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.key.to_le_bytes());
        out.extend(self.version.to_le_bytes());
        out.extend(self.second.to_le_bytes());
    }

    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (key, rest) = bytes.split_first_chunk()?;
        let (version, second) = rest.split_first_chunk()?;
        Some(Self {
            key: Hash::from_le_bytes(*key),
            version: u64::from_le_bytes(*version),
            second: u32::from_le_bytes(second.try_into().ok()?),
        })
    }
}

#[derive(Default)]
pub struct Versions {
    entries: List<Versioned>,
    table: Index,
    /// Where `sweep` goes on.
    swept: usize,
}

impl Versions {
    /// A removal moves only the last entry, so a walk from the end to the start misses nothing,
    /// whatever changes on the way.
    pub fn entries(&self) -> &List<Versioned> {
        &self.entries
    }

    pub fn get(&self, key: Hash) -> Option<&Versioned> {
        let is_key = |&place: &u32| self.entries[place as usize].key == key;
        let &place = self.table.shard(key).find(key as u64, is_key)?;
        Some(&self.entries[place as usize])
    }

    pub(super) fn set(&mut self, new: Versioned) {
        match self
            .table
            .entry(new.key, |place| self.entries[place as usize].key)
        {
            Entry::Occupied(entry) => self.entries[*entry.get() as usize] = new,
            Entry::Vacant(entry) => {
                entry.insert(self.entries.len() as u32);
                self.entries.push(new);
            }
        }
    }

    pub(super) fn remove(&mut self, key: Hash) {
        let is_key = |&place: &u32| self.entries[place as usize].key == key;
        let Ok(entry) = self.table.shard_mut(key).find_entry(key as u64, is_key) else {
            return;
        };
        let (place, _) = entry.remove();
        let Some(moved) = self.entries.pop_back().filter(|last| last.key != key) else {
            return;
        };
        self.entries[place as usize] = moved;
        let was = self.entries.len() as u32;
        if let Some(entry) = self
            .table
            .shard_mut(moved.key)
            .find_mut(moved.key as u64, |&p| p == was)
        {
            *entry = place;
        }
    }

    /// Looks at the next `budget` keys, and forgets those last updated before `second`.
    pub(super) fn sweep(&mut self, second: u32, budget: usize) {
        for _ in 0..budget.min(self.entries.len()) {
            if self.swept == 0 || self.swept > self.entries.len() {
                self.swept = self.entries.len();
            }
            self.swept -= 1;
            let entry = self.entries[self.swept];
            if entry.second < second {
                self.remove(entry.key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_removes_only_the_old() {
        let mut versions = Versions::default();
        for key in 0..100 {
            let (version, second) = (key as u64 * 2, key as u32 % 10);
            versions.set(Versioned {
                key,
                version,
                second,
            });
        }
        (0..4).for_each(|_| versions.sweep(5, 30));
        for key in 0..100 {
            let expected = (key % 10 >= 5).then_some(key as u64 * 2);
            assert_eq!(versions.get(key).map(|entry| entry.version), expected);
        }
    }
}
