//! Bounds the requests that each carry a whole message. Too many at once make the server close the
//! connection.

use std::collections::BTreeMap;

use crate::proto::store::Position;

const MAX_REQUESTS: usize = 32;
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Transfers(BTreeMap<Position, usize>);

impl Transfers {
    /// Returns whether there was room. There always is for one.
    pub fn start(&mut self, position: Position, bytes: usize) -> bool {
        let total = bytes + self.0.values().sum::<usize>();
        let fits = self.0.is_empty() || (self.0.len() < MAX_REQUESTS && total <= MAX_BYTES);
        if fits {
            self.0.insert(position, bytes);
        }
        fits
    }

    /// Returns whether the request was under way.
    pub fn end(&mut self, position: Position) -> bool {
        self.0.remove(&position).is_some()
    }

    pub fn positions(&self) -> impl Iterator<Item = Position> {
        self.0.keys().copied()
    }
}
