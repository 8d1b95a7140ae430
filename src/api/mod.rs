//! The ways in: gRPC and HTTP.

pub mod grpc;
pub mod http;
