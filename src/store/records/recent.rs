//! Lists a stream's records from the newest to the oldest, a page at a time.

use super::Records;
use crate::{ledger::Stored, nats::Error};

/// Records, the newest first, and the place from which to go on back. Zero if there is no more.
pub type Recent<M> = (Vec<M>, u64);

impl Records {
    /// Reads back from `last`. JetStream reads only forward, so this takes spans that grow while
    /// they hold too few, and shrink while they hold too many. `name` tells records apart.
    pub async fn read_back<M: Stored>(
        &self,
        rest: &str,
        last: u64,
        limit: usize,
        name: fn(&M) -> u64,
    ) -> Result<Recent<M>, Error> {
        let is_first_page = last == u64::MAX;
        let state = self.state().await?;
        let (first, mut last) = (state.first_seq.max(1), last.min(state.last_seq));
        let (mut found, mut span) = (Vec::new(), limit as u64);
        while last >= first && found.len() < limit {
            let from = (last + 1).saturating_sub(span).max(first);
            let stretch = self.read_on(rest, from, last, limit).await?;
            if stretch.next <= last {
                span = (last + 1 - from).div_ceil(2);
                continue;
            }
            found.extend(stretch.items.into_iter().rev());
            (last, span) = (from - 1, span.saturating_mul(2));
        }
        // A record that was rewritten meanwhile has moved past where this began.
        if is_first_page {
            let moved = self
                .read_on(
                    rest,
                    state.last_seq + 1,
                    self.state().await?.last_seq,
                    limit,
                )
                .await?
                .items;
            found.retain(|(_, old)| !moved.iter().any(|(_, new)| name(new) == name(old)));
            found.splice(..0, moved.into_iter().rev());
        }
        let rest = found
            .get(limit)
            .map_or(if last >= first { last } else { 0 }, |(place, _)| *place);
        Ok((
            found
                .into_iter()
                .take(limit)
                .map(|(_, record)| record)
                .collect(),
            rest,
        ))
    }
}
