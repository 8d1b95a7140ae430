//! Code generated from `proto/`.

/// The gRPC API.
#[allow(clippy::all, clippy::unwrap_used)]
pub mod api {
    include!(concat!(env!("OUT_DIR"), "/ackgate.v1.rs"));

    /// What reflection serves.
    pub const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api_descriptor.bin"));
}

/// The stored records.
#[allow(clippy::all)]
pub mod store {
    include!(concat!(env!("OUT_DIR"), "/ackgate.store.v1.rs"));
}
