//! The licences of the Rust code that is linked into a program.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use crate::{cargo, files, output, root};

/// How the names of licence files begin.
const LICENCE_FILES: [&str; 6] = ["LICENSE", "LICENCE", "UNLICENSE", "COPYING", "COPYRIGHT", "NOTICE"];

/// A crate from a registry.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Crate<'a> {
    name: &'a str,
    version: &'a str,
    licence: &'a str,
    repository: &'a str,
}

/// Writes the notices of the program's crates, and those of the standard library, into `folder`.
pub fn write(program: &str, folder: &Path) -> io::Result<()> {
    // The programs are built with the whole workspace's features, and some of those add crates.
    let mut list = cargo("tree --locked --workspace --edges=normal,no-proc-macro --no-dedupe --prefix=none");
    let trees = output(list.args(["--color=never", "--format={p}|{l}|{r}"]))?;
    let mut text = format!("These crates are linked into {program}.\n");
    for linked in crates_of(program, &trees)? {
        text.push_str(&notice(&linked)?);
    }
    files::write(&folder.join("crates.txt"), text)?;
    files::copy(&rust_documents()?.join("COPYRIGHT-library.html"), &folder.join("rust-standard-library.html"))
}

/// `trees` has a paragraph for each member of the workspace, which begins with that member.
fn crates_of<'a>(program: &str, trees: &'a str) -> io::Result<BTreeSet<Crate<'a>>> {
    let tree = trees.split("\n\n").find(|tree| tree.starts_with(&format!("{program} v")));
    let tree = tree.ok_or_else(|| io::Error::other(format!("`cargo tree` does not list {program}")))?;
    let mut crates = BTreeSet::new();
    for line in tree.lines() {
        let unreadable = || io::Error::other(format!("cannot read this line of `cargo tree`: {line}"));
        let [package, licence, repository] = *line.split('|').collect::<Vec<_>>() else {
            return Err(unreadable());
        };
        // Only our own crates are shown with a path.
        if package.contains(" (/") {
            continue;
        }
        let (name, version) = package.split_once(" v").ok_or_else(unreadable)?;
        crates.insert(Crate { name, version, licence, repository });
    }
    Ok(crates)
}

fn notice(linked: &Crate) -> io::Result<String> {
    let Crate { name, version, licence, repository } = linked;
    let source = source_of(linked)?;
    let mut text = format!("\n==== {name} {version}\nLicence: {licence}\nSource: {repository}\n");
    let mut has_own_licence = false;
    // Subfolders count too, since some crates hold another project's code.
    for file in files::below(&source)?.iter().filter(|file| is_licence(file)) {
        let content = fs::read(source.join(file))?;
        text.push_str(&format!("\n---- {}\n{}\n", file.display(), String::from_utf8_lossy(&content)));
        has_own_licence |= file.components().count() == 1;
    }
    if !has_own_licence {
        text.push_str(&standard_licence(linked, &source)?);
    }
    Ok(text)
}

fn is_licence(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
    LICENCE_FILES.iter().any(|start| name.starts_with(start)) && !name.ends_with(".RS")
}

/// Some crates name a licence, but are published without its text.
fn standard_licence(linked: &Crate, source: &Path) -> io::Result<String> {
    let offers = |licence| linked.licence.split(" OR ").any(|choice| choice == licence);
    if offers("Apache-2.0") {
        return Ok("\nThe text of Apache-2.0 is that of Countersign's own LICENSE.\n".to_owned());
    }
    if !offers("MIT") {
        return Err(io::Error::other(format!(
            "the crate {} has no licence file; add the text of `{}` to xtask/src/notices.rs",
            linked.name, linked.licence
        )));
    }
    let manifest = fs::read_to_string(source.join("Cargo.toml"))?;
    let holders = authors(&manifest).unwrap_or_else(|| format!("the authors of {}", linked.name));
    let template = files::read(&rust_documents()?.join("licenses/MIT.txt"))?;
    Ok(format!("\n{}", template.replace("<year> <copyright holders>", &holders)))
}

fn authors(manifest: &str) -> Option<String> {
    let (_, rest) = manifest.split_once("\nauthors = [")?;
    let (list, _) = rest.split_once(']')?;
    let names: Vec<&str> = list.split('"').skip(1).step_by(2).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

/// `cargo metadata` would tell, but it downloads crates that no build needs.
fn source_of(linked: &Crate) -> io::Result<PathBuf> {
    let default_home = env::home_dir().unwrap_or_default().join(".cargo");
    let registries = env::var_os("CARGO_HOME").map_or(default_home, PathBuf::from).join("registry/src");
    let folder = format!("{}-{}", linked.name, linked.version);
    for registry in fs::read_dir(&registries).into_iter().flatten() {
        let source = registry?.path().join(&folder);
        if source.is_dir() {
            return Ok(source);
        }
    }
    Err(io::Error::other(format!(
        "the licence of {folder} is not in {}; build from a registry, not from vendored crates",
        registries.display()
    )))
}

fn rust_documents() -> io::Result<PathBuf> {
    let sysroot = output(Command::new("rustc").arg("--print=sysroot").current_dir(root()))?;
    Ok(Path::new(sysroot.trim()).join("share/doc/rust"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_has_each_crate_of_its_own_tree_once_and_none_of_ours() {
        let trees = "app-shim v1.0.0 (/src/shim)|MIT|\nkube v5.0.0|MIT|\n\n\
                     app v1.0.0 (/src/app)|MIT|\nhex v0.4.3|MIT|url\nhex v0.4.3|MIT|url\n";
        let hex = Crate { name: "hex", version: "0.4.3", licence: "MIT", repository: "url" };
        assert_eq!(crates_of("app", trees).unwrap(), BTreeSet::from([hex]));
    }

    #[test]
    fn a_crate_whose_licence_text_is_unknown_is_an_error() {
        let odd = Crate { name: "odd", version: "1.0.0", licence: "Apache-2.0 AND ISC", repository: "" };
        assert_eq!(
            standard_licence(&odd, Path::new("")).unwrap_err().to_string(),
            "the crate odd has no licence file; add the text of `Apache-2.0 AND ISC` to xtask/src/notices.rs"
        );
    }
}
