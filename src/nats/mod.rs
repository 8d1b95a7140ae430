//! Connections to NATS, and JetStream's API.
//!
//! It speaks JetStream's JSON API directly. The client's typed helpers hide what we have to
//! tell apart: a refusal from a timeout, and one header from its repeats.

pub mod ack_subject;
mod adoption;
mod consumer;
pub(crate) mod feed;
pub(crate) mod link;
mod publish;
pub mod raw;
pub(crate) mod reader;
mod reading;
mod site;
pub(crate) mod source;
pub(crate) mod streams;

pub use self::{
    adoption::Adoption,
    consumer::Consumer,
    feed::{Feed, Outgoing},
    link::{Error, Link, PublishAck, Unfit, check_version},
    publish::Outbound,
    raw::lossy_headers,
    reading::{STRETCH_BYTES, Stretch},
    source::{Sighting, Source},
    streams::StreamInfo,
};
