//! Sockets and TLS, for both servers and for clients.

mod certificates;
mod listener;
pub mod tls;
pub mod unsent;
pub mod windows;

pub use self::{
    certificates::Certificates,
    listener::{Line, Listener},
};
