//! Compiles `proto/` with protox, so that a build needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const API: [&str; 3] = [
    "ackgate/v1/worker.proto",
    "ackgate/v1/publisher.proto",
    "ackgate/v1/admin.proto",
];
const RELAY: &str = "ackgate/replica/v1/relay.proto";
const STORE: [&str; 5] = [
    "ackgate/store/v1/parked.proto",
    "ackgate/store/v1/repair.proto",
    "ackgate/store/v1/ledger.proto",
    "ackgate/store/v1/dead_letter.proto",
    "ackgate/store/v1/registry.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    // The binary holds these files, and the compiler would not notice a new one.
    println!("cargo:rerun-if-changed=src/api/http/console");

    let api = protox::compile(API, ["proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("api_descriptor.bin"), api.encode_to_vec())?;

    tonic_prost_build::configure()
        .extern_path(".ackgate.v1", "crate::proto::api")
        .compile_fds(protox::compile([RELAY], ["proto"])?)?;

    // Last, so that its code replaces the empty shell that the relay's import leaves.
    let mut named = tonic_prost_build::Config::new();
    named.enable_type_names();
    tonic_prost_build::configure()
        .bytes(".")
        .extern_path(
            ".ackgate.v1.WorkResponse",
            "crate::proto::api::WorkResponse",
        )
        .compile_fds_with_config(api, named)?;

    tonic_prost_build::configure()
        .type_attribute("Position", "#[derive(PartialOrd, Ord)]")
        .bytes(".ackgate.store.v1.Content")
        .bytes(".ackgate.store.v1.Copy")
        .bytes(".ackgate.store.v1.DeadLetter")
        .bytes(".ackgate.store.v1.DeadLetterPart")
        .compile_fds(protox::compile(STORE, ["proto"])?)?;
    Ok(())
}
