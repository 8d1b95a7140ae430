//! The gRPC services.

mod admin;

mod auth;
mod call;

mod keyring;
mod local;
mod open;
mod peers;
mod publisher;
mod relay;
mod server;
mod session;
mod work;

pub use self::{admin::Cursor, keyring::Keyring, local::LocalAdmin, server::Server};
