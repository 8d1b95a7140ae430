//! Tells tombstones from records, and reads records.

use prost::Message;

use crate::{
    ledger::{self, Stored},
    nats::{Error, Raw},
    proto::store::Tombstone,
};

pub fn tombstone(dead_at: u64) -> Tombstone {
    Tombstone {
        format: Tombstone::NEWEST,
        removed: true,
        dead_at,
    }
}

pub fn is_tombstone(raw: &Raw) -> bool {
    Tombstone::decode(&raw.payload[..]).is_ok_and(|tombstone| tombstone.removed)
}

/// The error says where the record is, so that an operator can find it.
pub(super) fn decode<M: Stored>(stream: &str, raw: &Raw) -> Result<M, Error> {
    let place = raw.sequence;
    ledger::decode(&raw.payload)
        .map_err(|why| Error::Other(format!("record {place} of {stream} cannot be read: {why}")))
}
