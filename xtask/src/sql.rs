//! Renews `.sqlx/`, where sqlx keeps what Postgres says of each of the store's queries.

use std::path::Path;
use std::{fs, io};

use crate::{built, cargo, cargo_program, command_in_root, root, run};

pub fn renew() -> io::Result<()> {
    // Only this program is built, since the store may not compile until its data is renewed.
    run(&mut cargo("build --locked --workspace --bin=with-database"))?;

    // The old data stays until the new is whole. The folder's name differs from run to run, which makes
    // cargo check the store again even if its code is unchanged.
    let fresh = built(&format!("sqlx-{}", std::process::id()))?;
    fs::create_dir(&fresh)?;
    let mut check = command_in_root(built("with-database")?);
    check.arg(cargo_program()).args(["check", "--locked", "--package=countersign-store"]);
    check.env("SQLX_OFFLINE", "false").env("SQLX_OFFLINE_DIR", &fresh);
    let result = run(&mut check).and_then(|()| replace_data(&fresh));
    fs::remove_dir_all(&fresh)?;
    result
}

/// The files are copied, since the target folder may be on another file system.
fn replace_data(fresh: &Path) -> io::Result<()> {
    let files = fs::read_dir(fresh)?.collect::<io::Result<Vec<_>>>()?;
    if files.is_empty() {
        return Err(io::Error::other("sqlx described no query, so .sqlx is left as it was"));
    }
    let data = root().join(".sqlx");
    if data.exists() {
        fs::remove_dir_all(&data)?;
    }
    fs::create_dir(&data)?;
    for file in &files {
        fs::copy(file.path(), data.join(file.file_name()))?;
    }
    println!("Described {} queries in .sqlx", files.len());
    Ok(())
}
