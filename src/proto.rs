//! Code generated from `proto/`.

/// The gRPC API.
#[allow(clippy::all, clippy::unwrap_used)]
pub mod api {
    include!(concat!(env!("OUT_DIR"), "/ackgate.v1.rs"));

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
