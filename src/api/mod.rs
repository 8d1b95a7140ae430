//! The ways in: gRPC and HTTP. Both find out who calls, convert, and leave the rest to `service`.

pub mod grpc;
pub mod http;
mod keyring;

pub use self::keyring::{Keyring, SecretError};
