//! Who this replica is, as it tells the others in the registry.

use std::net::SocketAddr;

use tokio_util::sync::CancellationToken;

use crate::{
    config::Config,
    ledger::{Level, Stored},
    proto::store::ReplicaEntry,
    store::{Listing, name_hash},
    subscription::Assignment,
};

pub(super) struct OwnEntry {
    /// Random, and new with each start.
    id: String,
    entry: ReplicaEntry,
    stopping: CancellationToken,
}

impl OwnEntry {
    pub fn new(
        config: &Config,
        address: &str,
        socket: SocketAddr,
        stopping: CancellationToken,
    ) -> Self {
        let names = config.subscriptions.keys();
        Self {
            id: format!("{:016x}", fastrand::u64(..)),
            entry: ReplicaEntry {
                format: ReplicaEntry::FIRST,
                level: Level::OWN.0,
                address: address.to_owned(),
                place: format!("{} {socket} {address}", host_name()),
                leaving: false,
                file_subscriptions: names.map(|name| name_hash(name)).collect(),
            },
            stopping,
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The host, socket and address, which no two running replicas share.
    pub fn place(&self) -> &str {
        &self.entry.place
    }

    /// The entry as it is to be written now.
    pub fn current(&self) -> ReplicaEntry {
        ReplicaEntry {
            leaving: self.stopping.is_cancelled(),
            ..self.entry.clone()
        }
    }

    /// The terms on which this replica runs a subscription, if the listing names it as the owner.
    pub fn assignment(&self, name: &str, listing: &Listing) -> Option<Assignment> {
        (listing.entry.owner == self.id).then(|| Assignment {
            name: name.to_owned(),
            incarnation: listing.entry.incarnation.clone(),
            epoch: listing.entry.epoch,
        })
    }
}

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}
