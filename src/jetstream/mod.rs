//! All that touches async-nats.
//!
//! It speaks JetStream's JSON API directly. The client's typed helpers hide what we have to
//! tell apart: a refusal from a timeout, and one header from its repeats.

mod adoption;
mod bucket;
mod consumer;
mod dead_letters;
mod feed;
mod journal;
mod link;
mod publish;
mod raw;
mod source;
mod streams;

pub use self::{
    adoption::Adoption,
    bucket::{Bucket, Change},
    consumer::Consumer,
    dead_letters::{DeadLetters, Lookup},
    feed::{Feed, Outgoing},
    journal::{Journal, JournalError},
    link::{Error, Link, PublishAck, Unfit, check_version},
    raw::lossy_headers,
    source::Source,
    streams::StreamInfo,
};
