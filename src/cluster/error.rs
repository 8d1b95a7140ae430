//! Why a change to the registry has not been made.

use crate::nats;

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error("there is no subscription named {0}")]
    NotFound(String),
    /// The change cannot be made as things are. The text says what to do instead.
    #[error("{0}")]
    Refused(String),
    /// The change may never be made.
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Nats(#[from] nats::Error),
}
