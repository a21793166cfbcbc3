//! Finds the test tools on PATH, or else installs pinned versions into `.tools/`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use anyhow::{Context as _, anyhow, bail};

use crate::process::run;

enum Source {
    Conda(&'static str),
    /// The version is the one that the system's Debian or Ubuntu release has. After the first package
    /// come those of the libraries that a system may lack.
    Debian(&'static str),
    /// Needs too many libraries to be unpacked by itself, so only root can install it.
    System(&'static str),
}

const TOOLS: [(&str, Source); 35] = [
    ("etcd", Source::Conda("etcd=3.4.16")),
    ("kube-apiserver", Source::Conda("kubernetes-server=1.34.3")),
    ("kube-controller-manager", Source::Conda("kubernetes-server=1.34.3")),
    ("kube-scheduler", Source::Conda("kubernetes-server=1.34.3")),
    ("kube-proxy", Source::Conda("kubernetes-server=1.34.3")),
    ("kubelet", Source::Conda("kubernetes-server=1.34.3")),
    ("kubectl", Source::Conda("kubernetes-client=1.34.3")),
    ("cosign", Source::Conda("cosign=3.0.4")),
    ("initdb", Source::Conda("postgresql=17.10")),
    ("grpcurl", Source::Conda("grpcurl=1.9.3")),
    ("cue", Source::Conda("cue=0.15.4")),
    ("shellcheck", Source::Conda("shellcheck=0.11.0")),
    ("prometheus", Source::Conda("prometheus=2.34.0")),
    ("promtool", Source::Debian("prometheus")),
    ("helm", Source::Conda("kubernetes-helm=4.2.0")),
    ("crane", Source::Conda("crane=0.21.6")),
    ("buildah", Source::Conda("buildah=1.43.0")),
    ("netavark", Source::Conda("netavark=1.17.2")),
    ("actionlint", Source::Conda("actionlint=1.7.12")),
    ("cargo-deny", Source::Conda("cargo-deny=0.19.0")),
    ("ruff", Source::Conda("ruff=0.16.9")),
    ("biome", Source::Conda("biome=2.4.10")),
    ("node", Source::Conda("nodejs=22.22.3")),
    ("npm", Source::Conda("nodejs=22.22.3")),
    ("mypy", Source::Conda("mypy=2.3.0")),
    ("chromium", Source::System("chromium")),
    ("docker-registry", Source::Debian("docker-registry")),
    ("openssl", Source::Debian("openssl")),
    ("pgbouncer", Source::Debian("pgbouncer libc-ares2 libevent-2.1-7")),
    ("containerd", Source::Debian("containerd")),
    ("crun", Source::Debian("crun libcap2 libseccomp2 libyajl2")),
    ("ptp", Source::Debian("containernetworking-plugins")),
    ("busybox", Source::Debian("busybox-static")),
    (
        "nft",
        Source::Debian("nftables libnftables1 libnftnl11 libmnl0 libjansson4 libxtables12 libedit2 libbsd0"),
    ),
    ("ip", Source::System("iproute2")),
];
/// The node is set up for the builds that we install, so one of these on PATH is not used.
const ONLY_OURS: [&str; 4] = ["busybox", "containerd", "crun", "ptp"];

/// The path of a tool, which is installed first if need be.
pub fn find(name: &str) -> anyhow::Result<PathBuf> {
    static FOUND: LazyLock<Mutex<HashMap<String, PathBuf>>> = LazyLock::new(Mutex::default);
    let mut found = FOUND.lock().map_err(|_| anyhow!("finding a tool failed on another thread"))?;
    if let Some(path) = found.get(name) {
        return Ok(path.clone());
    }
    let path = match which::which(name).ok().filter(|path| is_suitable(name, path)) {
        Some(path) => path,
        None => install(name)?,
    };
    found.insert(name.to_owned(), path.clone());
    Ok(path)
}

/// The folder of a JavaScript library, which is installed first if need be.
pub fn npm_package(name: &str, version: &str) -> anyhow::Result<PathBuf> {
    let mut npm = Command::new(find("npm")?);
    npm.env("PATH", path_with(find("node")?.parent())?);
    let tools = repository_root().join(".tools");
    let prefix = tools.join(format!("{name}-{version}"));
    fs::create_dir_all(&prefix)?;
    let lock = File::create(tools.join("lock"))?;
    lock.lock()?;
    if !prefix.join("installed").exists() {
        npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"]).arg(&prefix);
        succeed(npm.arg(format!("{name}@{version}"))).with_context(|| format!("cannot install {name}"))?;
        fs::write(prefix.join("installed"), "")?;
    }
    Ok(prefix.join("node_modules").join(name))
}

/// One of Countersign's own programs, from the build that made the running one.
pub fn built(name: &str) -> anyhow::Result<PathBuf> {
    let running = std::env::current_exe()?;
    let mut candidates = running.ancestors().skip(1).take(2).map(|folder| folder.join(name));
    candidates
        .find(|path| path.is_file())
        .with_context(|| format!("{name} is not built; use `cargo xtask test`"))
}

/// Our own PATH, with `folder` first.
pub fn path_with(folder: Option<&Path>) -> anyhow::Result<std::ffi::OsString> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    Ok(std::env::join_paths(folder.map(Path::to_owned).into_iter().chain(std::env::split_paths(&path)))?)
}

pub fn repository_root() -> &'static Path {
    let testbed = Path::new(env!("CARGO_MANIFEST_DIR"));
    testbed.parent().unwrap_or(testbed)
}

/// cosign 2 lacks the flags that sign bundles offline.
fn is_suitable(name: &str, path: &Path) -> bool {
    if ONLY_OURS.contains(&name) {
        return false;
    }
    name != "cosign"
        || run(Command::new(path).arg("version"), "").is_ok_and(|output| output.stdout.contains("v3."))
}

fn install(name: &str) -> anyhow::Result<PathBuf> {
    let (_, source) =
        TOOLS.iter().find(|(tool, _)| *tool == name).with_context(|| format!("{name} is not a test tool"))?;
    let (Source::Conda(package) | Source::Debian(package) | Source::System(package)) = source;
    let tools = repository_root().join(".tools");
    let prefix = tools.join(package.split(' ').next().unwrap_or(name).replace('=', "-"));
    fs::create_dir_all(&tools)?;
    let lock = File::create(tools.join("lock"))?;
    lock.lock()?;
    // Written last, so that an interrupted installation is started again.
    let complete = prefix.join("installed");
    if let Source::System(package) = source {
        eprintln!("Installing {package}");
        return from_system(package).and_then(|()| Ok(which::which(name)?)).map_err(|cause| {
            anyhow!("install {name} and put it on PATH; it cannot be installed here: {cause}")
        });
    }
    if !complete.exists() {
        eprintln!("Installing {package} into .tools/");
        fs::remove_dir_all(&prefix).ok();
        let result = match source {
            Source::Conda(package) => from_conda(package, &prefix),
            Source::Debian(package) | Source::System(package) => from_debian(package, &prefix),
        };
        result.map_err(|cause| {
            anyhow!("install {name} ({package}) and put it on PATH; it cannot be installed here: {cause}")
        })?;
        if package.contains(' ') {
            wrap_with_libraries(name, &prefix)?;
        }
        fs::write(complete, "")?;
    }
    locate(name, &prefix).with_context(|| format!("{package} has no {name}; put one on PATH"))
}

fn locate(name: &str, prefix: &Path) -> Option<PathBuf> {
    let folders = ["wrapped", "bin", "usr/bin", "usr/sbin", "usr/lib/cni", "lib/podman"];
    folders.into_iter().map(|folder| prefix.join(folder).join(name)).find(|path| path.is_file())
}

/// Writes a script that runs the program with the libraries that were unpacked beside it.
fn wrap_with_libraries(name: &str, prefix: &Path) -> anyhow::Result<()> {
    let program = locate(name, prefix).with_context(|| format!("no package has {name}"))?;
    let program = program.strip_prefix(prefix)?.display();
    let libraries = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let script = format!(
        "#!/bin/sh\nprefix=${{0%/*}}/..\nLD_LIBRARY_PATH=\"$prefix/usr/{libraries}:$prefix/{libraries}\" exec \"$prefix/{program}\" \"$@\"\n"
    );
    let path = prefix.join("wrapped").join(name);
    fs::create_dir(prefix.join("wrapped"))?;
    fs::write(&path, script)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

fn from_conda(package: &str, prefix: &Path) -> anyhow::Result<()> {
    let client = ["micromamba", "mamba", "conda"].into_iter().find_map(|client| which::which(client).ok());
    let mut command = Command::new(client.context("none of micromamba, mamba and conda is on PATH")?);
    command.args([
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ]);
    succeed(command.arg(prefix).arg(package))
}

fn from_system(package: &str) -> anyhow::Result<()> {
    let apt = |arguments: &[&str]| {
        succeed(Command::new("apt-get").env("DEBIAN_FRONTEND", "noninteractive").args(arguments))
    };
    apt(&["update"]).ok();
    apt(&["install", "--yes", "--no-install-recommends", package])
}

/// Needs no root: the package lists go into the prefix too, and the package is only unpacked.
fn from_debian(packages: &str, prefix: &Path) -> anyhow::Result<()> {
    let (apt_get, work) =
        (which::which("apt-get").ok().context("apt-get is not on PATH")?, prefix.join("apt"));
    fs::create_dir_all(work.join("lists/partial"))?;
    let apt = |arguments: &[&str]| succeed(Command::new(&apt_get).args(arguments).current_dir(&work));
    let download = Vec::from_iter(["download"].into_iter().chain(packages.split(' ')));
    if apt(&download).is_err() {
        let (lists, cache) =
            (format!("Dir::State::Lists={}/lists", work.display()), format!("Dir::Cache={}", work.display()));
        // One source that is down fails the update, though the others may have the package.
        apt(&["-o", &lists, "-o", &cache, "update"]).ok();
        apt(&[&["-o", &lists, "-o", &cache], download.as_slice()].concat())?;
    }
    let files = work.read_dir()?.flatten().map(|entry| entry.path());
    for archive in files.filter(|path| path.extension().is_some_and(|ending| ending == "deb")) {
        succeed(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(prefix))?;
    }
    Ok(fs::remove_dir_all(work)?)
}

fn succeed(command: &mut Command) -> anyhow::Result<()> {
    let output = run(command, "")?;
    if !output.is_ok() {
        bail!(
            "{}",
            output.stderr.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("the installer failed")
        );
    }
    Ok(())
}
