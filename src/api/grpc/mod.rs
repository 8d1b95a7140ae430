//! The gRPC server, and the gRPC client with which one replica calls another.

mod frames;
mod guard;
mod peers;
mod server;
mod services;
mod status;

pub use self::{
    peers::GrpcPeers,
    server::{ServeError, Server},
};
