//! Connections to NATS, and JetStream's API. No other folder builds a request or reads an answer.
//!
//! It speaks JetStream's JSON API directly, with the types in `api/`. The client's own helpers hide
//! what Ackgate has to tell apart: a refusal from a timeout, and one header from its repeats.

pub mod ack_subject;
mod api;
mod complaint;
mod connect;
mod consumer;
mod credentials;
mod error;
mod feed;
mod link;
mod per_stream;
mod publish;
pub mod raw;
mod reader;
mod reading;
mod requests;
mod rereader;
mod site;
mod source;
mod stream_info;
mod streams;
mod version;

pub use self::{
    api::{Discard, Get, NO_LIMIT, PublishAck, StreamConfig, StreamInfo, StreamState, nanos},
    consumer::{Adoption, Consumer},
    error::{Error, ErrorCode, unless},
    feed::{Feed, Outgoing},
    link::Link,
    publish::Outbound,
    raw::{Raw, header_block, lossy_headers},
    reader::Reader,
    reading::{STRETCH_BYTES, Stretch},
    rereader::{Bounds, Rereader},
    source::{Found, Sighting, Source},
    version::{Unfit, check_version},
};
