//! The gRPC services.

mod admin;
mod dead_letters;
mod open;
mod publisher;
mod routing;
mod server;
mod work;

pub use self::server::serve;
