//! The files of an image. This is the only list of them: the Containerfile runs it too.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::image::{HOME, Image, USER};
use super::{system, within};
use crate::{files, notices, run};

const BIN: &str = "usr/local/bin";
const DOCUMENTS: &str = "usr/share/doc";
/// Docker configs may know the Azure helper by the name of the one that it continues.
const ALIAS: (&str, &str) = ("docker-credential-acr", "docker-credential-acr-env");

/// The folders that hold the built programs.
pub struct Sources {
    pub programs: PathBuf,
    /// There is none if the helpers are to be left out.
    pub helpers: Option<PathBuf>,
}

/// Fills `root` with all that the image holds.
pub fn lay_out(image: &Image, sources: &Sources, root: &Path) -> io::Result<()> {
    add_program(image.name, &sources.programs, root)?;
    if let Some(folder) = &sources.helpers {
        for helper in image.helpers {
            add_helper(helper, folder, root)?;
        }
    }
    for program in fs::read_dir(root.join(BIN))? {
        system::add_libraries_of(&program?.path(), root)?;
    }
    system::add_certificates(root)?;
    if image.has_time_zones {
        system::add_time_zones(root)?;
    }
    system::add_release_and_licences(root)?;
    add_accounts(root)?;
    files::write(&root.join("etc/nsswitch.conf"), "passwd: files\ngroup: files\nhosts: files dns\n")?;

    // The modes must not depend on the builder's umask.
    run(Command::new("chmod").args(["-R", "u=rwX,go=rX,a-st"]).arg(root))?;
    files::make_folder(&root.join("tmp"))?;
    fs::set_permissions(root.join("tmp"), Permissions::from_mode(0o1777))
}

fn add_program(name: &str, folder: &Path, root: &Path) -> io::Result<()> {
    let installed = root.join(BIN).join(name);
    files::make_parent(&installed)?;
    run(Command::new("strip").arg("-o").arg(&installed).arg(folder.join(name)))?;
    fs::set_permissions(installed, Permissions::from_mode(0o755))?;
    let documents = root.join(DOCUMENTS).join("countersign");
    files::copy(&crate::root().join("LICENSE"), &documents.join("LICENSE"))?;
    notices::write(name, &documents)
}

fn add_helper(name: &str, folder: &Path, root: &Path) -> io::Result<()> {
    let installed = root.join(BIN).join(name);
    files::copy(&folder.join(name), &installed)?;
    fs::set_permissions(installed, Permissions::from_mode(0o755))?;
    let (original, alias) = ALIAS;
    if name == original {
        symlink(original, root.join(BIN).join(alias))?;
    }
    files::copy(&folder.join(format!("{name}.notices")), &root.join(DOCUMENTS).join(name).join("copyright"))
}

fn add_accounts(root: &Path) -> io::Result<()> {
    let users = format!("root:x:0:0::/root:/sbin/nologin\nnonroot:x:{USER}:{USER}::{HOME}:/sbin/nologin\n");
    files::write(&root.join("etc/passwd"), users)?;
    files::write(&root.join("etc/group"), format!("root:x:0:\nnonroot:x:{USER}:\n"))?;
    files::make_folder(&within(root, HOME))
}
