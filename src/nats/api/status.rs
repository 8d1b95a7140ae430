//! What the server says only in words: why a pull has ended, that a permission is lacking, and
//! how high a limit is.

use async_nats::{Message, StatusCode};

/// What the server says about a pull, in a message that is no delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullStatus {
    /// The pull still waits, and the consumer has nothing to deliver.
    Heartbeat,
    Expired,
    /// The pull has had as many messages as it asked for.
    BatchCompleted,
    /// The next message is larger than the bytes that the pull has left.
    OutOfBytes,
    /// For instance, the consumer has been deleted or has a new leader.
    CutShort,
}

impl PullStatus {
    pub fn of(message: &Message) -> Self {
        // Several causes share the code 409, and only their descriptions tell them apart.
        match (message.status, message.description.as_deref()) {
            (Some(StatusCode::IDLE_HEARTBEAT), _) => Self::Heartbeat,
            (Some(StatusCode::TIMEOUT), _) => Self::Expired,
            (_, Some("Batch Completed")) => Self::BatchCompleted,
            (_, Some("Message Size Exceeds MaxBytes")) => Self::OutOfBytes,
            _ => Self::CutShort,
        }
    }
}

/// Whether an `-ERR` line, which has no code, says that the user lacks a permission.
pub fn is_refused_permission(complaint: &str) -> bool {
    complaint.to_lowercase().contains("permissions violation")
}

/// The number at the end of a refusal such as "max ack pending exceeds system limit of 1000".
pub fn limit_in(description: &str) -> Option<u32> {
    description.rsplit(' ').next()?.parse().ok()
}

/// Whether a pull has been cut short by a limit, as in "Exceeded MaxWaiting".
pub fn is_refused_pull(description: &str) -> bool {
    description.starts_with("Exceeded")
}
