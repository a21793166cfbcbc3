//! `cargo xtask dist`: an archive of the release builds and the charts, with its checksum.

use std::process::Command;
use std::{fs, io};

use crate::{PROGRAMS, VERSION, build_release, built, notices, root, run};

const FILES: [&str; 6] = ["README.md", "CHANGELOG.md", "LICENSE", "docs", "examples", "deploy"];

pub fn make() -> io::Result<()> {
    let release = build_release()?;
    let host = Command::new("rustc").args(["--print", "host-tuple"]).output()?.stdout;
    let name = format!("countersign-{VERSION}-{}", String::from_utf8_lossy(&host).trim());
    let (folder, archive) = (built("../dist")?, format!("{name}.tar.gz"));
    let content = folder.join(&name);
    fs::remove_dir_all(&folder).ok();
    fs::create_dir_all(content.join("bin"))?;
    for program in PROGRAMS {
        fs::copy(release.join(program), content.join("bin").join(program))?;
        notices::write(program, &content.join("notices").join(program))?;
    }
    // With -L, so that the charts have their dashboards and alert rules in them.
    run(Command::new("cp").arg("-RL").args(FILES).arg(&content).current_dir(root()))?;
    run(Command::new("tar")
        .args(["--sort=name", "--owner=0", "--group=0", "-czf", &archive, &name])
        .current_dir(&folder))?;
    fs::remove_dir_all(content)?;
    run(Command::new("sha256sum")
        .arg(&archive)
        .stdout(fs::File::create(folder.join("SHA256SUMS"))?)
        .current_dir(&folder))?;
    println!("{}", folder.canonicalize()?.join(archive).display());
    Ok(())
}
