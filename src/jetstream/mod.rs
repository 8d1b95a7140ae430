//! All that talks to NATS.
//!
//! It speaks JetStream's JSON API directly. The client's typed helpers hide what we have to
//! tell apart: a refusal from a timeout, and one header from its repeats.

pub mod ack_subject;
mod adoption;
mod audit;
mod bucket;
mod consumer;
mod dead_letters;
mod feed;
mod journal;
mod layout;
mod link;
mod publish;
pub mod raw;
mod reader;
mod reading;
mod records;
mod repairs;
mod site;
mod source;
mod streams;

pub use self::{
    adoption::Adoption,
    audit::AuditLog,
    bucket::{Bucket, Change},
    consumer::Consumer,
    dead_letters::{Collector, DeadLetters, Lookup},
    feed::{Feed, Outgoing},
    journal::{Journal, JournalError},
    link::{Error, Link, PublishAck, Unfit, check_version},
    raw::lossy_headers,
    reading::{STRETCH_BYTES, Stretch},
    repairs::RepairStore,
    source::{Sighting, Source},
    streams::StreamInfo,
};
