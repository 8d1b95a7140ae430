//! The client side of the gRPC API, which the commands use: connections, and the one worker loop.
//!
//! Nothing here prints or knows a flag. Errors and events are typed, and `cli` puts them in words.

mod connection;
mod failure;
pub mod worker;

pub use self::{
    connection::{Admin, Publisher, Target},
    failure::{CallFailure, ConnectError, Obstacle, is_transient},
};
