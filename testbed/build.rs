//! Finds out which tests cannot run here, so that the test output shows them as ignored.

use std::path::Path;
use std::process::Command;

/// Third-party test data, which is kept beside the repository.
const SHARED_DATA: &str = "../../shared/data";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(has_shared_data, is_root)");
    // Cargo takes a missing path for a changed one, so it notices the folder coming as well as going.
    println!("cargo::rerun-if-changed={SHARED_DATA}");
    if Path::new(SHARED_DATA).is_dir() {
        println!("cargo::rustc-cfg=has_shared_data");
    }
    if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout.trim_ascii() == b"0") {
        println!("cargo::rustc-cfg=is_root");
    }
}
