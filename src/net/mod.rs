//! Sockets and TLS, for both servers and for clients.

mod listener;
pub mod tls;

pub use self::listener::Listener;
