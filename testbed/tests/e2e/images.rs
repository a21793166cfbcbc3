//! `cargo xtask images` makes images that are whole by themselves, and the Containerfile makes the same.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::support::*;

const SERVICE: &str = "countersign";
const SHIM: &str = "countersign-shim";
const CREDENTIAL_HELPERS: [&str; 3] =
    ["docker-credential-ecr-login", "docker-credential-gcr", "docker-credential-acr"];

/// One run of the task, which the tests share.
static MADE: LazyLock<Made> = LazyLock::new(Made::new);

struct Made {
    registry: Registry,
    printed: String,
    service: Unpacked,
    shim: Unpacked,
    folder: TempDir,
}

impl Made {
    fn new() -> Self {
        let registry = Registry::start().unwrap();
        let folder = scratch_dir("images").unwrap();
        fill_with_helpers(&folder.path().join("helpers"));
        let push = format!("--push={}/team", registry.address);
        let arguments = ["--helpers=helpers", "--out=out", &push, "--tag=test", "--insecure"];
        let printed = task(folder.path(), &arguments).ok().unwrap();
        let service = Unpacked::from_archive(&folder.path().join("out/countersign.tar"));
        let shim = Unpacked::from_archive(&folder.path().join("out/countersign-shim.tar"));
        Self { registry, printed, service, shim, folder }
    }

    fn images(&self) -> [(&str, &Unpacked); 2] {
        [(SERVICE, &self.service), (SHIM, &self.shim)]
    }
}

/// Building the credential helpers needs the network, so `true` stands in for them.
fn fill_with_helpers(folder: &Path) {
    fs::create_dir(folder).unwrap();
    fs::copy(tools::find("cue").unwrap(), folder.join("cue")).unwrap();
    fs::write(folder.join("cue.notices"), "The notices of cue").unwrap();
    for name in CREDENTIAL_HELPERS {
        fs::copy("/bin/true", folder.join(name)).unwrap();
        fs::write(folder.join(format!("{name}.notices")), format!("The notices of {name}")).unwrap();
    }
}

/// Runs the task in `folder`, on the programs that the other tests use.
fn task(folder: &Path, arguments: &[&str]) -> Output {
    let service = tools::built(SERVICE).unwrap();
    let mut command = Command::new(tools::built("xtask").unwrap());
    command.args(["images", "--programs"]).arg(service.parent().unwrap()).args(arguments);
    command.env("PATH", tools::path_with(tools::find("crane").unwrap().parent()).unwrap());
    command.env("DOCKER_CONFIG", folder).env("CARGO_NET_OFFLINE", "true");
    run(command.current_dir(folder), "").unwrap()
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    run(command, "").unwrap().ok().unwrap()
}

/// An archive's one image, with its one layer extracted.
struct Unpacked {
    digest: String,
    config: Value,
    root: PathBuf,
    _layout: TempDir,
}

impl Unpacked {
    fn from_archive(archive: &Path) -> Self {
        let layout = scratch_dir("image").unwrap();
        let read = |file: PathBuf| parse(&fs::read_to_string(file).unwrap());
        let blob = |descriptor: &Value| {
            layout.path().join("blobs").join(descriptor["digest"].as_str().unwrap().replace(':', "/"))
        };
        extract(archive, layout.path());
        assert_eq!(read(layout.path().join("oci-layout")), json!({"imageLayoutVersion": "1.0.0"}));
        let index = read(layout.path().join("index.json"));
        let manifest = read(blob(&index["manifests"][0]));
        let config = read(blob(&manifest["config"]));
        assert_eq!(manifest["layers"].as_array().unwrap().len(), 1);
        let root = layout.path().join("root");
        fs::create_dir(&root).unwrap();
        extract(&blob(&manifest["layers"][0]), &root);
        let digest = index["manifests"][0]["digest"].as_str().unwrap().to_owned();
        Self { digest, config, root, _layout: layout }
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.root.join(file)).unwrap_or_else(|error| panic!("{file}: {error}"))
    }

    /// A line for each file, with its mode and owner.
    fn listing(&self) -> Vec<String> {
        let mut find = Command::new("find");
        find.arg(&self.root).args(["-mindepth", "1", "-printf", "%P %M %U:%G\n"]);
        let mut lines: Vec<String> = succeed(&mut find).lines().map(str::to_owned).collect();
        lines.sort();
        lines
    }

    /// Runs a program as the image's user, with only the image's files in sight.
    fn run_inside(&self, arguments: &[&str], input: &str) -> Output {
        let settings = &self.config["config"];
        let mut command = Command::new("/usr/sbin/chroot");
        command.arg("--userspec").arg(settings["User"].as_str().unwrap()).arg(&self.root).args(arguments);
        // A container runtime takes HOME from the image's /etc/passwd.
        command.env_clear().env("HOME", "/home/nonroot");
        for variable in settings["Env"].as_array().unwrap() {
            let (name, value) = variable.as_str().unwrap().split_once('=').unwrap();
            command.env(name, value);
        }
        run(&mut command, input).unwrap()
    }
}

fn extract(archive: &Path, folder: &Path) {
    succeed(Command::new("tar").args(["--numeric-owner", "-xpf"]).arg(archive).current_dir(folder));
}

#[test]
fn the_registry_gets_the_archives_images_and_they_are_valid() {
    for (name, image) in MADE.images() {
        let reference = format!("{}/team/{name}:test", MADE.registry.address);
        assert_contains(&MADE.printed, &format!("{reference}@{}\n", image.digest));
        let manifest = MADE.registry.get(&format!("team/{name}"), "manifests/test").unwrap();
        assert_eq!(format!("sha256:{}", hex::encode(sha256(manifest))), image.digest);
        let mut crane = Command::new(tools::find("crane").unwrap());
        crane.env("DOCKER_CONFIG", MADE.folder.path());
        succeed(crane.args(["validate", "--insecure", "--remote", &reference]));
    }
}

#[test]
fn a_second_run_makes_the_same_bytes() {
    let folder = MADE.folder.path();
    task(folder, &["--helpers=helpers", "--out=again", "--tag=test"]).ok().unwrap();
    succeed(Command::new("diff").args(["--recursive", "out", "again"]).current_dir(folder));
}

#[test]
fn each_image_has_the_notices_of_what_is_in_it() {
    for (_, image) in MADE.images() {
        assert_contains(&image.read("usr/share/doc/countersign/LICENSE"), "Apache License");
        assert_contains(&image.read("usr/share/doc/countersign/rust-standard-library.html"), "Rust");
        assert_contains(&image.read("usr/share/doc/countersign/crates.txt"), "Tokio Contributors");
        assert_contains(&image.read("usr/share/doc/libc6/copyright"), "GNU C Library");
        assert_contains(&image.read("usr/share/common-licenses/LGPL-2.1"), "LESSER GENERAL PUBLIC");
    }
    let crates = "usr/share/doc/countersign/crates.txt";
    assert!(MADE.service.read(crates).contains("==== sqlx "));
    assert!(!MADE.shim.read(crates).contains("==== sqlx "));
    for name in CREDENTIAL_HELPERS.into_iter().chain(["cue"]) {
        assert_contains(&MADE.service.read(&format!("usr/share/doc/{name}/copyright")), name);
    }
}

#[test]
fn the_images_trust_mozillas_authorities_and_none_that_the_builder_added() {
    let mozillas = fs::read_dir("/usr/share/ca-certificates/mozilla").unwrap().count();
    for (_, image) in MADE.images() {
        let bundle = image.read("etc/ssl/certs/ca-certificates.crt");
        assert_eq!(pem::parse_many(bundle).unwrap().len(), mozillas);
    }
}

#[test]
fn a_missing_helper_stops_the_task() {
    let folder = scratch_dir("images").unwrap();
    assert_exit(&task(folder.path(), &["--out=out"]), 1, "or add --without-helpers");

    fill_with_helpers(&folder.path().join("helpers"));
    fs::remove_file(folder.path().join("helpers/docker-credential-gcr")).unwrap();
    let output = task(folder.path(), &["--helpers=helpers", "--out=out"]);
    assert_exit(&output, 1, "docker-credential-gcr is missing; fill its folder with deploy/build-helpers.sh");
    assert!(!folder.path().join("out").exists());
}

#[test]
#[cfg_attr(not(is_root), ignore = "the tests were not built by root")]
fn the_programs_run_with_only_the_images_files() {
    for (name, image) in MADE.images() {
        assert_eq!(image.config["config"]["Entrypoint"], json!([name]));
        assert_exit(&image.run_inside(&[name, "--version"], ""), 0, env!("CARGO_PKG_VERSION"));
        let listing = image.listing();
        assert!(listing.contains(&"home/nonroot drwxr-xr-x 65532:65532".to_owned()));
        assert!(listing.contains(&"tmp drwxrwxrwt 0:0".to_owned()));
    }
    assert_exit(&MADE.service.run_inside(&["cue", "eval", "-"], "sum: 1 + 2"), 0, "sum: 3");
    MADE.service.run_inside(&["docker-credential-acr-env"], "").ok().unwrap();
}

#[test]
#[cfg_attr(not(is_root), ignore = "the tests were not built by root")]
fn cel_knows_time_zones_in_the_services_image() {
    // A copy of its own, since another test compares the shared one's files.
    let image = Unpacked::from_archive(&MADE.folder.path().join("out/countersign.tar"));
    let policy = cel_policy("zones", requiring("timestamp(0).getHours('Asia/Tokyo') == 9"), json!({}));
    fs::write(image.root.join("tmp/widget.json"), widget("one", json!({})).to_string()).unwrap();
    let check = [SERVICE, "check", "-f", "-", "--resource", "/tmp/widget.json"];
    assert_exit(&image.run_inside(&check, &json!(policy).to_string()), 0, "passed");
}

/// The earlier stages need base images, so the test runs their last command itself.
#[test]
#[cfg_attr(not(is_root), ignore = "the tests were not built by root")]
fn the_containerfiles_last_stages_make_the_same_images() {
    let folder = scratch_dir("buildah").unwrap();
    let helpers = format!("--helpers={}", MADE.folder.path().join("helpers").display());
    task(folder.path(), &[&helpers, "--roots=stage/roots"]).ok().unwrap();

    for (target, expected) in [("service", &MADE.service), ("shim", &MADE.shim)] {
        let built = Unpacked::from_archive(&build_stage(target, folder.path()));
        assert_eq!(built.listing(), expected.listing());
        succeed(Command::new("diff").arg("--recursive").arg(&built.root).arg(&expected.root));
        for setting in ["User", "WorkingDir", "Env", "ExposedPorts", "Entrypoint", "Cmd"] {
            assert_eq!(built.config["config"][setting], expected.config["config"][setting], "{setting}");
        }
    }
}

/// Builds with the folder `stage` in place of the stage `roots`, and returns the image's archive.
fn build_stage(target: &str, folder: &Path) -> PathBuf {
    // buildah does not start without netavark, though these stages use no network.
    let netavark = tools::find("netavark").unwrap();
    let settings = format!(
        "[engine]\nhelper_binaries_dir = [{}]\n[network]\nnetwork_config_dir = {}\n",
        json!(netavark.parent()),
        json!(folder.join("networks"))
    );
    fs::write(folder.join("containers.conf"), settings).unwrap();
    fs::write(folder.join("policy.json"), r#"{"default": [{"type": "insecureAcceptAnything"}]}"#).unwrap();

    let mut buildah = Command::new(tools::find("buildah").unwrap());
    buildah.current_dir(folder).env("CONTAINERS_CONF", folder.join("containers.conf")).env("TMPDIR", folder);
    buildah.arg("--root").arg(folder.join("storage")).arg("--runroot").arg(folder.join("state"));
    buildah.args(["--storage-driver=vfs", "build", "--isolation=chroot", "--pull=never"]);
    buildah.args(["--signature-policy=policy.json", "--build-context=roots=stage"]);
    buildah.arg("--file").arg(tools::repository_root().join("deploy/Containerfile"));
    succeed(buildah.args(["--target", target, "--tag", &format!("oci-archive:{target}.tar"), "stage"]));
    folder.join(format!("{target}.tar"))
}
