//! Code generated from `proto/`.

/// The gRPC API.
#[allow(clippy::all, clippy::unwrap_used)]
pub mod api {
    include!(concat!(env!("OUT_DIR"), "/ackgate.v1.rs"));

    /// As in `worker.proto`, but its deliveries stay encoded, which is the same on the wire.
    #[derive(Clone, PartialEq, prost::Message)]
    pub struct WorkResponse {
        #[prost(message, optional, tag = 1)]
        pub ready: Option<Ready>,
        #[prost(bytes = "bytes", repeated, tag = 2)]
        pub deliveries: Vec<bytes::Bytes>,
        #[prost(string, repeated, tag = 3)]
        pub recorded: Vec<String>,
        #[prost(message, repeated, tag = 4)]
        pub revoked: Vec<Revocation>,
        #[prost(uint32, optional, tag = 5)]
        pub max_in_flight: Option<u32>,
    }

    impl WorkResponse {
        pub fn deliveries(&self) -> impl Iterator<Item = Delivery> {
            self.deliveries
                .iter()
                .filter_map(|bytes| prost::Message::decode(bytes.clone()).ok())
        }
    }

    /// What reflection serves.
    pub const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api_descriptor.bin"));
}

/// What replicas say to each other.
#[allow(clippy::all, clippy::unwrap_used)]
pub mod relay {
    include!(concat!(env!("OUT_DIR"), "/ackgate.replica.v1.rs"));
}

/// The stored records.
#[allow(clippy::all)]
pub mod store {
    include!(concat!(env!("OUT_DIR"), "/ackgate.store.v1.rs"));
}

impl store::Cause {
    /// As users see it: `attempts_exhausted`.
    pub fn name(self) -> String {
        word(self.as_str_name(), "CAUSE_")
    }
}

impl store::FailureKind {
    pub fn name(self) -> String {
        word(self.as_str_name(), "FAILURE_KIND_")
    }
}

impl store::RepairResult {
    pub fn name(self) -> String {
        word(self.as_str_name(), "REPAIR_RESULT_")
    }
}

fn word(constant: &str, prefix: &str) -> String {
    constant.trim_start_matches(prefix).to_ascii_lowercase()
}
