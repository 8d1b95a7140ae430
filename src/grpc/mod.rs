//! The gRPC services.

mod admin;
mod apply;
mod auth;
mod call;
mod dead_letters;
mod keyring;
mod open;
mod peers;
mod publisher;
mod relay;
mod server;
mod session;
mod work;

pub use self::{keyring::Keyring, server::Server};
