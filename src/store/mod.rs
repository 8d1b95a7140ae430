//! What Ackgate keeps in JetStream: ledgers, dead letters, repairs, the audit log and the registry.

mod audit;
mod bucket;
mod dead_letters;
mod filter;
mod journal;
mod own_stream;
mod records;
pub mod repairs;

pub use self::{
    audit::AuditLog,
    bucket::{Bucket, Change},
    dead_letters::{Collector, DeadLetters, Lookup},
    filter::Filter,
    journal::{Journal, JournalError},
    repairs::RepairStore,
};
