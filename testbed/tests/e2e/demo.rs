//! The demo, and the testbed's promise to leave nothing behind.

use std::process::Command;

use nix::sys::signal::Signal::SIGINT;

use crate::support::*;

#[test]
fn ctrl_c_in_the_middle_leaves_no_process_and_no_file() {
    let (scratch, logs) = (scratch_dir("demo").unwrap(), scratch_dir("log").unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_demo"));
    let mut demo = Process::start(command.env("TMPDIR", scratch.path()), &logs.path().join("log")).unwrap();
    // Each server writes to a log under the scratch folder.
    let servers = || {
        let logs = std::fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.path().join("fd/2").read_link().ok());
        logs.filter(|log| log.starts_with(scratch.path())).collect::<Vec<_>>()
    };
    demo.wait_until(|| servers().iter().any(|log| log.ends_with("kube-apiserver.log"))).unwrap();
    demo.stop(SIGINT).unwrap();
    eventually("the clean-up", || {
        servers().is_empty() && scratch.path().read_dir().unwrap().next().is_none()
    });
}
