//! `cargo xtask images`: both images as OCI archives, made with no container engine and no base image.

mod contents;
mod image;
mod oci;
mod options;
mod system;

use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use self::contents::Sources;
use self::image::{HOME, Image, SERVICE, SHIM, USER};
use self::options::Options;
pub use self::options::USAGE;
use crate::{build_release, built, files, root, run};

const IMAGES: [Image; 2] = [SERVICE, SHIM];

pub fn make(arguments: &[&str]) -> io::Result<()> {
    let options = Options::parse(arguments)?;
    check_tools(&options)?;
    // The helpers come first, so that a missing one shows before the long build.
    let helpers = helpers(&options)?;
    let sources = Sources { programs: programs(&options)?, helpers };
    match &options.roots {
        Some(folder) => make_roots(&sources, folder),
        None => make_archives(&sources, &options),
    }
}

fn check_tools(options: &Options) -> io::Result<()> {
    let has = |tool| Command::new(tool).arg("version").output().is_ok();
    if options.push.is_some() && !has("crane") {
        return Err(io::Error::other("--push needs crane, from go-containerregistry; put it on PATH"));
    }
    if options.builds_helpers() && !has("go") {
        return Err(io::Error::other(
            "cue and the credential helpers are built with Go; put `go` on PATH, or add --without-helpers",
        ));
    }
    system::check()
}

fn helpers(options: &Options) -> io::Result<Option<PathBuf>> {
    if options.without_helpers {
        eprintln!("warning: the service's image will lack {}", SERVICE.helpers.join(", "));
        return Ok(None);
    }
    let folder = options.helpers.clone().unwrap_or(built("../helpers")?);
    if options.builds_helpers() {
        run(Command::new(root().join("deploy/build-helpers.sh")).arg(&folder))?;
    }
    for helper in SERVICE.helpers {
        for name in [helper.to_string(), format!("{helper}.notices")] {
            require(&folder.join(name), "fill its folder with deploy/build-helpers.sh")?;
        }
    }
    Ok(Some(folder))
}

fn programs(options: &Options) -> io::Result<PathBuf> {
    let Some(folder) = &options.programs else {
        return build_release();
    };
    for image in &IMAGES {
        require(&folder.join(image.name), "build it, or leave out --programs")?;
    }
    Ok(folder.clone())
}

fn require(file: &Path, fix: &str) -> io::Result<()> {
    if file.is_file() {
        return Ok(());
    }
    Err(io::Error::other(format!("{} is missing; {fix}", file.display())))
}

fn make_roots(sources: &Sources, folder: &Path) -> io::Result<()> {
    for image in &IMAGES {
        let root = folder.join(image.name);
        if root.exists() {
            return Err(io::Error::other(format!("{} exists; give --roots a new folder", root.display())));
        }
        contents::lay_out(image, sources, &root)?;
        chown(within(&root, HOME), Some(USER), Some(USER)).map_err(|error| {
            io::Error::other(format!("cannot give {HOME} to user {USER}: {error}; run --roots as root"))
        })?;
    }
    Ok(())
}

fn make_archives(sources: &Sources, options: &Options) -> io::Result<()> {
    let out = options.out.clone().unwrap_or(built("../images")?);
    files::make_folder(&out)?;
    let out = out.canonicalize()?;
    for image in &IMAGES {
        let work = out.join(format!(".{}.partial", image.name));
        // An interrupted run may have left files there.
        fs::remove_dir_all(&work).ok();
        let result = make_archive(image, sources, options, &work, &out);
        fs::remove_dir_all(&work).ok();
        result?;
    }
    Ok(())
}

/// Prints the archive's path, or the reference if the image is pushed.
fn make_archive(
    image: &Image,
    sources: &Sources,
    options: &Options,
    work: &Path,
    out: &Path,
) -> io::Result<()> {
    let root = work.join("root");
    contents::lay_out(image, sources, &root)?;
    let layout = work.join("layout");
    let digest = oci::write_layout(image, &root, &options.tag, &layout)?;
    let archive = out.join(format!("{}.tar", image.name));
    oci::write_archive(&layout, &archive)?;

    let Some(prefix) = &options.push else {
        println!("{}", archive.display());
        return Ok(());
    };
    let reference = format!("{prefix}/{}:{}", image.name, options.tag);
    let mut push = Command::new("crane");
    push.arg("push").arg(&layout).arg(&reference).stdout(Stdio::null());
    if options.insecure {
        push.arg("--insecure");
    }
    run(&mut push)?;
    println!("{reference}@{digest}");
    Ok(())
}

/// Where an absolute path of the image is, under the folder that is its root.
fn within(root: &Path, path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    root.join(path.strip_prefix("/").unwrap_or(path))
}
