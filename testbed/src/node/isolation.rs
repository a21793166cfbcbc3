//! Runs one test again in namespaces of its own, so that a kubelet changes nothing on the machine.
//! Its network leads nowhere, its mounts go with it, and whatever it starts ends with it.

use std::fs;
use std::process::Command;

use anyhow::ensure;

use super::{ADDRESS, TOOLS};
use crate::{run, scratch_dir, tools};

const IS_ISOLATED: &str = "COUNTERSIGN_TEST_IS_ISOLATED";
/// The kubelet writes these when it starts.
const KERNEL_SETTINGS: [&str; 6] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
];

/// `name` is the calling test's, with its module path. It needs root.
pub fn isolated(name: &str, test: impl FnOnce()) -> anyhow::Result<()> {
    if is_isolated() {
        make_network()?;
        shield_the_machine()?;
        test();
        return Ok(());
    }
    // Nothing can be installed from inside.
    for tool in TOOLS {
        tools::find(tool)?;
    }
    // Its own clean-up ends with it, so its files go in a folder of ours.
    let folder = scratch_dir("isolated")?;
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command.arg(std::env::current_exe()?).args(["--exact", name, "--nocapture"]);
    let output = run(command.env(IS_ISOLATED, "true").env("TMPDIR", folder.path()), "")?;
    ensure!(output.is_ok() && output.stdout.contains("1 passed"), "{}{}", output.stdout, output.stderr);
    print!("{}", output.stdout);
    Ok(())
}

/// Only the first process of a new PID namespace has this id, so the variable alone sets nothing off.
pub(super) fn is_isolated() -> bool {
    std::env::var_os(IS_ISOLATED).is_some() && std::process::id() == 1
}

/// Services' addresses need a route. This one ends in a bridge that nothing is attached to.
fn make_network() -> anyhow::Result<()> {
    let address = format!("address add {ADDRESS}/24 dev eth0");
    for step in ["link set lo up", "link add eth0 up type bridge", &address, "route add default dev eth0"] {
        run(Command::new(tools::find("ip")?).args(step.split(' ')), "")?.ok()?;
    }
    Ok(())
}

fn shield_the_machine() -> anyhow::Result<()> {
    // crun refuses to see both versions of cgroups at once. Most machines have only one.
    run(Command::new("umount").arg("/sys/fs/cgroup/unified"), "")?;
    for line in fs::read_to_string("/proc/self/mounts")?.lines() {
        if let Some(point) = line.split(' ').nth(1).filter(|point| point.starts_with("/sys/fs/cgroup")) {
            mount(&["-o", "remount,bind,ro", point])?;
        }
    }
    for folder in ["/run", "/var/log", "/dev/shm"] {
        mount(&["-t", "tmpfs", "tmpfs", folder])?;
    }
    for name in KERNEL_SETTINGS {
        let setting = format!("/proc/sys/{name}");
        let copy = format!("/run/{}", name.replace('/', "."));
        fs::write(&copy, fs::read(&setting)?)?;
        mount(&["--bind", &copy, &setting])?;
    }
    Ok(())
}

pub(super) fn mount(arguments: &[&str]) -> anyhow::Result<()> {
    run(Command::new("mount").args(arguments), "")?.ok().map(drop)
}
