//! Makes the worker protocol's stubs, as a user would.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../../proto/ackgate/v1/worker.proto");
    let files = protox::compile(["ackgate/v1/worker.proto"], ["../../proto"])?;
    tonic_prost_build::configure()
        .build_server(false)
        .bytes(".")
        .compile_fds(files)?;
    Ok(())
}
