//! Decides which formats and settings may be written: those that every live replica can read.

use super::registry::{Listing, Peer, View};
use crate::ledger::Level;

impl Peer {
    /// One that is known only as a subscription's owner may be of any release.
    pub fn level(&self) -> Level {
        Level(self.entry.level).max(Level::FIRST)
    }

    /// A subscription that is handed to such a replica would never run.
    pub fn is_too_old_for(&self, listing: &Listing) -> bool {
        self.entry.format > 0 && self.level() < listing.level()
    }
}

impl View {
    /// The live replica that can read least, if that is less than this one can.
    fn oldest(&self) -> Option<&Peer> {
        let live = self.replicas.values().filter(|peer| peer.alive);
        live.filter(|peer| peer.level() < Level::OWN)
            .min_by_key(|peer| (peer.level(), peer.entry.address.is_empty()))
    }

    /// What every live replica can read.
    pub fn level(&self) -> Level {
        match self.oldest() {
            _ if !self.loaded => Level::FIRST,
            Some(peer) => peer.level(),
            None => Level::OWN,
        }
    }

    /// What a replica must be able to read before it is given subscriptions.
    pub fn level_in_use(&self) -> Level {
        let levels = self.subscriptions.values().map(|listing| listing.level());
        levels.fold(Level::FIRST, Level::max)
    }

    /// For people: the replica that keeps the level down.
    pub fn oldest_in_words(&self) -> Option<String> {
        let address = &self.oldest()?.entry.address;
        (!address.is_empty()).then(|| format!("the replica at {address} is of an older release"))
    }

    /// For status: what a subscription cannot use because of an older replica, or the other way round.
    pub fn held_back(&self, name: &str) -> Option<String> {
        let (oldest, own) = (
            self.oldest_in_words()?,
            self.subscriptions.get(name)?.level(),
        );
        Some(match own > self.level() {
            true => format!("{oldest}, and cannot serve this subscription; upgrade it"),
            false => format!("{oldest}, and holds back {}", self.level().lacks()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::store::ReplicaEntry;

    #[tokio::test]
    async fn the_level_is_that_of_the_oldest_live_replica_once_all_are_known() {
        let peer = |level| {
            Peer::new(ReplicaEntry {
                level,
                ..ReplicaEntry::default()
            })
        };
        let mut view = View::default();
        view.replicas.insert("own".into(), peer(Level::OWN.0));
        view.replicas.insert("newer".into(), peer(Level::OWN.0 + 1));
        assert_eq!(view.level(), Level::FIRST);
        view.loaded = true;
        assert_eq!(view.level(), Level::OWN);
        view.replicas.insert("old".into(), peer(0));
        assert_eq!(view.level(), Level::FIRST);
        view.replicas.get_mut("old").unwrap().alive = false;
        assert_eq!(view.level(), Level::OWN);
    }
}
