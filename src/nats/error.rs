//! How a request to NATS fails, and the codes of JetStream's errors that Ackgate acts on.

use std::fmt;

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("NATS is not connected")]
    Disconnected,
    #[error("JetStream did not answer in time")]
    TimedOut,
    #[error("JetStream is not enabled, or has no leader for it")]
    NoResponders,
    /// JetStream has refused the request. Code acts on `code`; `description` is only for people.
    #[error("{description} (error {code})")]
    Api {
        code: ErrorCode,
        description: String,
    },
    /// A limit that the gateway keeps itself has refused a write.
    #[error("{0}")]
    Full(String),
    /// Any other failure. No caller tells these apart.
    #[error("{0}")]
    Other(String),
}

/// The `err_code` of a refusal. nats-server lists all of them in `server/errors.json`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct ErrorCode(u32);

impl ErrorCode {
    pub const ACCOUNT_LIMIT_EXCEEDED: Self = Self(10002);
    pub const CONSUMER_NOT_FOUND: Self = Self(10014);
    pub const INSUFFICIENT_RESOURCES: Self = Self(10023);
    pub const MESSAGE_NOT_FOUND: Self = Self(10037);
    pub const INSUFFICIENT_STORAGE: Self = Self(10047);
    /// A stream of this name exists, with other settings.
    pub const STREAM_EXISTS: Self = Self(10058);
    pub const STREAM_NOT_FOUND: Self = Self(10059);
    /// The last sequence, of the stream or of the subject, was not the expected one.
    pub const WRONG_SEQUENCE: Self = Self(10071);
    /// A server that is not in a cluster was asked for more than one replica.
    pub const NOT_CLUSTERED: Self = Self(10074);
    /// The stream did not store the message, as when it has reached one of its limits.
    pub const STORE_FAILED: Self = Self(10077);
    /// Another message with this id is being stored.
    pub const ID_IN_FLIGHT: Self = Self(10158);
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error {
    pub fn other(error: impl ToString) -> Self {
        Self::Other(error.to_string())
    }

    pub fn is(&self, code: ErrorCode) -> bool {
        matches!(self, Self::Api { code: own, .. } if *own == code)
    }

    /// Whether a limit of a stream, an account or a disk has refused a write.
    pub fn is_full(&self) -> bool {
        let codes = [
            ErrorCode::ACCOUNT_LIMIT_EXCEEDED,
            ErrorCode::INSUFFICIENT_RESOURCES,
            ErrorCode::INSUFFICIENT_STORAGE,
            ErrorCode::STORE_FAILED,
        ];
        matches!(self, Self::Full(_)) || codes.into_iter().any(|code| self.is(code))
    }
}

/// Turns a refusal with this code into `None`, for a caller that expects such a refusal.
pub fn unless<T>(code: ErrorCode, result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is(code) => Ok(None),
        other => other.map(Some),
    }
}
