//! Generates the gRPC code. `protox` stands in for `protoc`, so that building needs no system tool.

use std::error::Error;
use std::path::PathBuf;

use prost::Message as _;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=countersign");
    let files =
        ["admission", "clusters", "documents", "events"].map(|name| format!("countersign/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["."])?;
    std::fs::write(
        PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;
    // Ordered maps encode the same way each time, which the shim's decision keys rely on.
    tonic_prost_build::configure().btree_map(".").compile_fds(descriptors)?;
    Ok(())
}
