//! The programs work away from the checkout, as root and as an ordinary user. With
//! `COUNTERSIGN_INSTALLED=FOLDER`, the programs in that folder are tested in place of those just built.

use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::Command;

use nix::unistd::Uid;

use crate::support::*;

const NOBODY: u32 = 65534;

fn warns_about_an_unsigned_image(user: Option<u32>) {
    let (home, store, cluster) =
        (scratch_dir("home").unwrap(), Store::start(), Cluster::start(Controllers::Off).unwrap());
    let home = home.path();
    for name in ["countersign", "countersign-shim"] {
        let installed =
            std::env::var_os("COUNTERSIGN_INSTALLED").map(|folder| PathBuf::from(folder).join(name));
        // By another process, since a file that one of our children holds open cannot be run.
        run(Command::new("cp").arg(installed.unwrap_or_else(|| tools::built(name).unwrap())).arg(home), "")
            .unwrap()
            .ok()
            .unwrap();
    }
    std::fs::copy(cluster.kubeconfig("admin"), home.join("kubeconfig")).unwrap();
    for path in [home, &home.join("kubeconfig")] {
        std::os::unix::fs::chown(path, user, user).unwrap();
    }
    let command = |line: &str| {
        let (program, arguments) = line.split_once(' ').unwrap();
        let mut command = Command::new(home.join(program));
        command
            .env_clear()
            .env("HOME", home)
            .env("PATH", POSTGRES.programs())
            .current_dir(home)
            .args(arguments.split(' '));
        user.into_iter().for_each(|user| _ = command.uid(user).gid(user));
        command
    };
    let start = |line: String| {
        let probes = free_address().unwrap();
        let mut server =
            Process::start(&mut command(&format!("{line} --http-listen={probes}")), &home.join("log"))
                .unwrap();
        server.wait_until(|| http::page(&format!("http://{probes}/readyz")).is_some()).unwrap();
        server
    };
    let [grpc, webhooks] = [(); 2].map(|()| free_address().unwrap());
    let mut service =
        start(format!("countersign serve --listen={grpc} --no-tuf-refresh {}", store.insecure_flag()));
    run(&mut command("countersign apply -f -"), &signed("warn").to_string()).unwrap().ok().unwrap();
    run(&mut command("countersign cluster add prod --out join.yaml"), "").unwrap().ok().unwrap();
    let _shim = start(format!(
        "countersign-shim --join join.yaml --kubeconfig kubeconfig --listen={webhooks} --webhook-url=https://{webhooks}"
    ));

    let pod = pod(&store.unsigned("app").tagged()).to_string();
    let create = || Answer(cluster.kubectl(&["create", "--dry-run=server", "-f=-"], &pod).unwrap());
    eventually("the webhooks", || create().0.stderr.contains("no signature"));
    create().warned("no signature", "signed");
    assert_eq!(service.stop(SIGTERM).unwrap(), Some(0));
}

#[test]
#[cfg_attr(not(is_root), ignore = "the tests were not built by root")]
fn as_root() {
    assert!(Uid::effective().is_root(), "root built this test, so root must run it");
    warns_about_an_unsigned_image(None);
}

#[test]
fn as_an_ordinary_user() {
    warns_about_an_unsigned_image(Uid::effective().is_root().then_some(NOBODY));
}
