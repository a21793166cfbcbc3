//! Packs an image's root as an OCI image layout. The same files give the same bytes.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use super::image::{HOME, Image, USER};
use crate::{files, output, run};

const MEDIA_TYPE: &str = "application/vnd.oci.image";

/// Writes the layout into the folder `layout`, and returns the image's digest.
pub fn write_layout(image: &Image, root: &Path, tag: &str, layout: &Path) -> io::Result<String> {
    files::write(&layout.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)?;

    let layer = layout.join("layer.tar");
    write_layer(root, &layer)?;
    let diff_id = digest_of(&layer)?;
    run(Command::new("gzip").args(["--fast", "--no-name"]).arg(&layer))?;
    let layer = Blob::from_file(&layout.join("layer.tar.gz"), "layer.v1.tar+gzip", layout)?;

    let config = Blob::from_text(&config_of(image, &diff_id)?, "config.v1+json", layout)?;
    let manifest = format!(
        r#"{{"schemaVersion":2,"mediaType":"{MEDIA_TYPE}.manifest.v1+json","config":{{{}}},"layers":[{{{}}}]}}"#,
        config.fields(),
        layer.fields()
    );
    let manifest = Blob::from_text(&manifest, "manifest.v1+json", layout)?;

    let name = format!(r#""annotations":{{"org.opencontainers.image.ref.name":"{tag}"}}"#);
    let index = format!(
        r#"{{"schemaVersion":2,"mediaType":"{MEDIA_TYPE}.index.v1+json","manifests":[{{{},{name}}}]}}"#,
        manifest.fields()
    );
    files::write(&layout.join("index.json"), index)?;
    Ok(manifest.digest)
}

pub fn write_archive(layout: &Path, archive: &Path) -> io::Result<()> {
    let members = ["oci-layout", "index.json", "blobs"];
    run(tar("--create", archive, layout, 0).arg("--mode=u=rwX,go=rX,a-s").args(members))
}

/// The user owns its home folder, and root owns the rest.
fn write_layer(root: &Path, layer: &Path) -> io::Result<()> {
    let home = format!(".{HOME}");
    run(tar("--create", layer, root, 0).args(["--exclude", &home, "."]))?;
    run(tar("--append", layer, root, USER).arg(home))
}

/// These options leave out all that differs from one build to the next.
fn tar(action: &str, archive: &Path, folder: &Path, owner: u32) -> Command {
    let mut command = Command::new("tar");
    command.args([action, "--format=gnu", "--sort=name", "--mtime=@0", "--numeric-owner"]);
    command.args([format!("--owner={owner}"), format!("--group={owner}")]);
    command.arg("--file").arg(archive).arg("--directory").arg(folder);
    command
}

/// For the plain text in an [`Image`], Rust's debug format is JSON.
fn config_of(image: &Image, diff_id: &str) -> io::Result<String> {
    let ports: Vec<String> = image.ports.iter().map(|port| format!(r#""{port}/tcp":{{}}"#)).collect();
    let mut container = vec![
        format!(r#""User":"{USER}:{USER}""#),
        format!(r#""WorkingDir":"{HOME}""#),
        format!(r#""Env":{:?}"#, image.env()),
        format!(r#""ExposedPorts":{{{}}}"#, ports.join(",")),
        format!(r#""Entrypoint":{:?}"#, [image.name]),
    ];
    if !image.arguments.is_empty() {
        container.push(format!(r#""Cmd":{:?}"#, image.arguments));
    }
    let fields = [
        format!(r#""os":"linux","architecture":"{}""#, architecture()?),
        format!(r#""config":{{{}}}"#, container.join(",")),
        format!(r#""rootfs":{{"type":"layers","diff_ids":["{diff_id}"]}}"#),
    ];
    Ok(format!("{{{}}}", fields.join(",")))
}

fn architecture() -> io::Result<&'static str> {
    match std::env::consts::ARCH {
        "x86_64" => Ok("amd64"),
        "aarch64" => Ok("arm64"),
        other => Err(io::Error::other(format!("images can be made on x86_64 and aarch64, not on {other}"))),
    }
}

/// A file in a layout, which is stored under its digest.
struct Blob {
    kind: &'static str,
    digest: String,
    size: u64,
}

impl Blob {
    /// Moves the file into its place.
    fn from_file(file: &Path, kind: &'static str, layout: &Path) -> io::Result<Self> {
        let blob = Self { kind, digest: digest_of(file)?, size: fs::metadata(file)?.len() };
        let place = layout.join("blobs").join(blob.digest.replace(':', "/"));
        files::make_parent(&place)?;
        fs::rename(file, place)?;
        Ok(blob)
    }

    fn from_text(text: &str, kind: &'static str, layout: &Path) -> io::Result<Self> {
        let file = layout.join("blob");
        files::write(&file, text)?;
        Self::from_file(&file, kind, layout)
    }

    /// The fields of the descriptor by which other files refer to this one.
    fn fields(&self) -> String {
        let Self { kind, digest, size } = self;
        format!(r#""mediaType":"{MEDIA_TYPE}.{kind}","digest":"{digest}","size":{size}"#)
    }
}

fn digest_of(file: &Path) -> io::Result<String> {
    let line = output(Command::new("sha256sum").stdin(fs::File::open(file)?))?;
    Ok(format!("sha256:{}", line.trim_end_matches([' ', '-', '\n'])))
}
