//! The format version that every stored record carries.

use prost::Message;

use crate::proto::store::Format;

/// What this release writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("it has format {0}, which a newer Ackgate wrote; upgrade this one")]
    Newer(u32),
    #[error("it is not a record that Ackgate wrote")]
    Damaged,
}

/// Reads a stored record of any kind.
pub fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, FormatError> {
    match Format::decode(bytes).map(|head| head.format) {
        Ok(FORMAT) => M::decode(bytes).map_err(|_| FormatError::Damaged),
        Ok(0) | Err(_) => Err(FormatError::Damaged),
        Ok(newer) => Err(FormatError::Newer(newer)),
    }
}
