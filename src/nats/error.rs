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
    /// JetStream has turned the request away for now, and has done nothing.
    #[error("JetStream is busy, which will pass: {0}")]
    Busy(String),
    /// JetStream has refused the request. Code acts on `code`; `description` is only for people.
    #[error("{description} (error {code}){}", code.advice())]
    Api {
        code: ErrorCode,
        description: String,
    },
    /// The user lacks a permission. It has the server's words.
    #[error("{0}")]
    Forbidden(String),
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
    pub const NO_SUITABLE_PEERS: Self = Self(10005);
    pub const UNAVAILABLE: Self = Self(10008);
    pub const CONSUMER_NOT_FOUND: Self = Self(10014);
    pub const INSUFFICIENT_RESOURCES: Self = Self(10023);
    pub const TOO_MANY_CONSUMERS: Self = Self(10026);
    pub const TOO_MANY_STREAMS: Self = Self(10027);
    pub const INSUFFICIENT_MEMORY: Self = Self(10028);
    pub const MESSAGE_NOT_FOUND: Self = Self(10037);
    pub const NOT_ENABLED_FOR_ACCOUNT: Self = Self(10039);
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
    pub const MAX_BYTES_REQUIRED: Self = Self(10113);
    /// The account has no tier for this number of replicas.
    pub const NO_TIER: Self = Self(10120);
    pub const TOO_MANY_PENDING_ACKS: Self = Self(10121);
    pub const STREAM_TOO_LARGE: Self = Self(10122);
    /// A consumer of an interest stream must have as many replicas as its stream.
    pub const REPLICAS_MUST_MATCH: Self = Self(10134);
    pub const IDLE_TOO_LONG: Self = Self(10153);
    /// Another message with this id is being stored.
    pub const ID_IN_FLIGHT: Self = Self(10158);
    /// Another conditional write to the subject is being stored.
    pub const WRITE_IN_FLIGHT: Self = Self(10164);
    pub const TOO_MANY_REQUESTS: Self = Self(10167);

    /// Whether the same request may well succeed in a moment.
    pub(super) fn is_passing(self) -> bool {
        matches!(
            self,
            Self::UNAVAILABLE | Self::WRITE_IN_FLIGHT | Self::TOO_MANY_REQUESTS
        )
    }

    /// The setting to change, for a refusal that comes from a limit.
    fn advice(self) -> &'static str {
        match self {
            Self::ACCOUNT_LIMIT_EXCEEDED => {
                "; free some storage, or raise the account's `max_file`"
            }
            Self::INSUFFICIENT_RESOURCES => {
                "; free some storage, or raise the server's `max_file_store`"
            }
            Self::INSUFFICIENT_STORAGE => {
                "; lower the `max_bytes` of other streams, or raise the account's `max_file` or the \
                 server's `max_file_store`"
            }
            Self::INSUFFICIENT_MEMORY => {
                "; raise the account's `max_mem` or the server's `max_memory_store`"
            }
            Self::NO_SUITABLE_PEERS => {
                "; see `nats.replicas`, `nats.placement` and the servers' `max_ha_assets`"
            }
            Self::TOO_MANY_CONSUMERS => "; raise `max_consumers`, of the stream or the account",
            Self::TOO_MANY_STREAMS => "; raise the account's `max_streams`",
            Self::NOT_ENABLED_FOR_ACCOUNT => "; set `jetstream` in the account",
            Self::MAX_BYTES_REQUIRED => "; give the stream a `max_bytes`",
            Self::NO_TIER => "; set `nats.replicas` to a tier that the account has",
            Self::STREAM_TOO_LARGE => "; raise the account's `disk_max_stream_bytes`",
            _ => "",
        }
    }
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
        matches!(self, Self::Full(_))
            || self.is(ErrorCode::STORE_FAILED)
            || self.is_out_of_storage()
    }

    /// Whether room that any other stream gives up would help.
    pub fn is_out_of_storage(&self) -> bool {
        let codes = [
            ErrorCode::ACCOUNT_LIMIT_EXCEEDED,
            ErrorCode::INSUFFICIENT_RESOURCES,
            ErrorCode::INSUFFICIENT_STORAGE,
        ];
        codes.into_iter().any(|code| self.is(code))
    }
}

/// Turns a refusal with this code into `None`, for a caller that expects such a refusal.
pub fn unless<T>(code: ErrorCode, result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is(code) => Ok(None),
        other => other.map(Some),
    }
}
