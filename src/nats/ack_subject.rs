//! The subjects on which deliveries are answered.
//!
//! The short form is `$JS.ACK.stream.consumer.deliveries.sequence.consumer_sequence.time.pending`.
//! The long form has a domain and an account after `ACK`, and may have more at its end. Both cross
//! leaf nodes, so only the long form keeps apart two domains that use the same names.

use bytes::{Bytes, BytesMut};

use crate::{engine::Coordinates, proto::store::Position};

/// What all ack subjects start with, and all that the short form has before its stream.
pub const SHORT_ROOT: &str = "$JS.ACK.";

/// What an ack subject says of its delivery.
#[derive(Debug, PartialEq, Eq)]
pub struct Delivered<'a> {
    /// All that stands before the stream's name.
    pub root: &'a str,
    pub position: Position,
    pub consumer_sequence: u64,
    pub pending: u64,
}

impl<'a> Delivered<'a> {
    /// Only a real message has an ack subject: a publisher can forge a status line.
    pub fn of(message: &'a async_nats::Message) -> Option<Self> {
        Self::parse(message.reply.as_deref()?)
    }

    pub fn parse(subject: &'a str) -> Option<Self> {
        let rest = subject.strip_prefix(SHORT_ROOT)?.as_bytes();
        let is_short = rest.iter().filter(|&&byte| byte == b'.').count() == 6;
        let mut tokens = rest.split(|&byte| byte == b'.');
        let site = tokens.by_ref().take(if is_short { 0 } else { 2 });
        let root = SHORT_ROOT.len() + site.map(|token| token.len() + 1).sum::<usize>();
        let mut numbers = tokens.skip(3);
        let mut next = || atoi::atoi::<u64>(numbers.next()?);
        let (sequence, consumer_sequence, time, pending) = (next()?, next()?, next()?, next()?);
        Some(Self {
            root: subject.get(..root)?,
            position: Position::new(sequence, time),
            consumer_sequence,
            pending,
        })
    }
}

/// Builds the ack subjects of one consumer.
pub struct AckSubjects {
    prefix: String,
    /// Subjects are cut from this, so that many share one allocation.
    room: BytesMut,
}

impl AckSubjects {
    /// `root` is that of a [`Delivered`].
    pub fn new(root: &str, stream: &str, consumer: &str) -> Self {
        Self {
            prefix: format!("{root}{stream}.{consumer}.1."),
            room: BytesMut::new(),
        }
    }

    pub fn subject(&mut self, to: Coordinates) -> Bytes {
        let room = &mut self.room;
        if room.capacity() < self.prefix.len() + 48 {
            *room = BytesMut::with_capacity(4096);
        }
        room.extend_from_slice(self.prefix.as_bytes());
        for number in [to.sequence, to.consumer_sequence] {
            room.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            room.extend_from_slice(b".");
        }
        room.extend_from_slice(b"0.0");
        room.split().freeze()
    }
}
