//! What an image takes from the Debian or Ubuntu system that builds it, in place of a base image.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use super::within;
use crate::{files, output};

const FIX: &str =
    "make the images on Debian 12, Ubuntu 22.04 or a later release, or with deploy/Containerfile";

/// Before 2.34, glibc loads its resolver from libraries that `ldd` does not show.
pub fn check() -> io::Result<()> {
    let mut query = Command::new("dpkg-query");
    query.args(["--show", "--showformat=${Version}\n", "libc6"]);
    let versions =
        output(&mut query).map_err(|_| io::Error::other(format!("dpkg knows no C library here; {FIX}")))?;
    let version = versions.lines().next().unwrap_or_default();
    if !Command::new("dpkg").args(["--compare-versions", version, "ge", "2.34"]).status()?.success() {
        return Err(io::Error::other(format!("the C library {version} is too old; {FIX}")));
    }
    Ok(())
}

pub fn add_libraries_of(program: &Path, root: &Path) -> io::Result<()> {
    // The exit code is not checked, since `ldd` fails for a static program.
    let listing = Command::new("ldd").arg(program).env_remove("LD_LIBRARY_PATH").output()?.stdout;
    for line in String::from_utf8_lossy(&listing).lines() {
        if let Some(library) = line.trim().strip_suffix(" => not found") {
            return Err(io::Error::other(format!("{} needs {library}; install it", program.display())));
        }
        if let Some(library) = line.split_whitespace().find(|word| word.starts_with('/')) {
            files::copy(Path::new(library), &within(root, library))?;
            add_package_record(&package_of(Path::new(library))?, root)?;
        }
    }
    Ok(())
}

/// The system's own bundle is not copied, since it also has the CAs that its owner added.
pub fn add_certificates(root: &Path) -> io::Result<()> {
    add_package_record("ca-certificates", root)?;
    let folder = Path::new("/usr/share/ca-certificates/mozilla");
    let mut bundle = String::new();
    for certificate in files::below(folder)? {
        bundle.push_str(files::read(&folder.join(certificate))?.trim_end());
        bundle.push('\n');
    }
    files::write(&root.join("etc/ssl/certs/ca-certificates.crt"), bundle)
}

pub fn add_time_zones(root: &Path) -> io::Result<()> {
    add_package_record("tzdata", root)?;
    let folder = Path::new("/usr/share/zoneinfo");
    // `localtime` is the builder's own zone, and the other two repeat every zone.
    let is_wanted = |zone: &Path| !["localtime", "posix", "right"].iter().any(|name| zone.starts_with(name));
    for zone in files::below(folder)?.iter().filter(|zone| is_wanted(zone)) {
        let path = folder.join(zone);
        files::copy(&path, &within(root, &path))?;
    }
    Ok(())
}

/// Scanners read which release the packages are from. The packages' notices refer to the licences.
pub fn add_release_and_licences(root: &Path) -> io::Result<()> {
    files::copy(Path::new("/etc/os-release"), &root.join("etc/os-release"))?;
    let folder = Path::new("/usr/share/common-licenses");
    for licence in files::below(folder)? {
        let path = folder.join(licence);
        files::copy(&path, &within(root, &path))?;
    }
    Ok(())
}

/// Adds the package's notice, and its version where vulnerability scanners look for it.
fn add_package_record(package: &str, root: &Path) -> io::Result<()> {
    let name = package.split_once(':').map_or(package, |(name, _architecture)| name);
    let status = output(Command::new("dpkg-query").args(["--status", package]))
        .map_err(|_| io::Error::other(format!("the images need the package {name}; install it")))?;
    files::write(&root.join("var/lib/dpkg/status.d").join(name), status)?;
    let notice = Path::new("/usr/share/doc").join(name).join("copyright");
    files::copy(&notice, &within(root, &notice))
}

/// A package may know a file by its path under `/lib` or by that under `/usr/lib`.
fn package_of(library: &Path) -> io::Result<String> {
    for path in [library, &fs::canonicalize(library)?] {
        let answer = Command::new("dpkg-query").arg("--search").arg(path).output()?.stdout;
        let answer = String::from_utf8_lossy(&answer);
        // Lines about diversions have a sentence in place of the package's name.
        let mut owners = answer.lines().filter_map(|line| line.split_once(": "));
        if let Some((package, _)) = owners.find(|(owner, _)| !owner.contains(' ')) {
            return Ok(package.to_owned());
        }
    }
    Err(io::Error::other(format!(
        "{} is in no package, so its licence is unknown; link to the system's libraries only",
        library.display()
    )))
}
