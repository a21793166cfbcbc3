//! Who may call what: tokens, their roles and lives, join files and TLS.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt as _;
use std::process::Command;
use std::time::Duration;

use countersign_client::Access;
use countersign_support::pki::Identity;

use crate::support::*;

const ADMINS: &[&str] = &["admin"];
/// A planner is let in only for a dry run.
const PLANNERS: &[&str] = &["admin", "planner"];
const FLEET_VIEWERS: &[&str] = &["admin", "planner", "viewer"];
const VIEWERS: &[&str] = &["admin", "planner", "viewer", "team"];
const TOKENS: &[&str] = &["admin", "planner", "viewer", "team", "enrol", "cluster"];
const ANYONE: &[&str] = &["anyone"];
const NOBODY: &[&str] = &[];
const CLUSTERS: &[&str] = &["cluster"];
/// Every call, and who may make it.
const CALLS: &[(&str, &[&str])] = &[
    ("AdmissionService.Decide", CLUSTERS),
    ("AdmissionService.Report", CLUSTERS),
    ("AdmissionService.Watch", CLUSTERS),
    ("AuditService.ListAudit", FLEET_VIEWERS),
    ("AuditService.ListBreakGlass", VIEWERS),
    ("AuditService.ListPastExceptions", VIEWERS),
    ("ClusterService.AddCluster", &["admin", "enrol"]),
    ("ClusterService.LabelCluster", PLANNERS),
    ("ClusterService.ListClusters", VIEWERS),
    ("ClusterService.RemoveCluster", ADMINS),
    ("ClusterService.RotateCluster", ADMINS),
    ("DoctorService.Diagnose", ADMINS),
    ("DocumentService.Apply", PLANNERS),
    ("DocumentService.Delete", PLANNERS),
    ("DocumentService.ListDocuments", VIEWERS),
    ("DocumentService.ListRevisions", FLEET_VIEWERS),
    ("DocumentService.Rollback", PLANNERS),
    ("EventService.ListEvents", VIEWERS),
    ("ExplainService.Check", VIEWERS),
    ("ExplainService.Explain", VIEWERS),
    ("IdentityService.BeginLogin", ANYONE),
    ("IdentityService.EndLogin", ANYONE),
    ("IdentityService.GetIdToken", ANYONE),
    ("IdentityService.ListProviders", ANYONE),
    ("IdentityService.WhoAmI", TOKENS),
    ("ImageService.Discover", ADMINS),
    ("ImageService.GetDiscoveryProgress", FLEET_VIEWERS),
    ("ImageService.GetGaps", VIEWERS),
    ("ImageService.GroupImages", VIEWERS),
    ("ImageService.ListImages", VIEWERS),
    ("ImageService.ListRuns", VIEWERS),
    ("ImageService.Suggest", FLEET_VIEWERS),
    ("InventoryService.ListOwnFindings", CLUSTERS),
    ("InventoryService.LendLogins", CLUSTERS),
    ("InventoryService.Sync", CLUSTERS),
    ("ObjectService.JudgeObjects", CLUSTERS),
    ("ObjectService.ReportNative", CLUSTERS),
    ("ObjectService.Review", CLUSTERS),
    ("PassService.GetPasses", CLUSTERS),
    ("PassService.WatchPasses", CLUSTERS),
    ("ReportService.CheckFilter", VIEWERS),
    ("ReportService.GetAdoption", VIEWERS),
    ("ReportService.GetReadiness", VIEWERS),
    ("ReportService.GetScanProgress", VIEWERS),
    ("ReportService.ListExceptions", VIEWERS),
    ("ReportService.ListFindings", VIEWERS),
    ("RequestService.AnswerRequest", ADMINS),
    ("RequestService.ListRequests", VIEWERS),
    ("RequestService.RequestException", &["admin", "team"]),
    ("RolloutService.Demote", PLANNERS),
    ("RolloutService.ListWaves", VIEWERS),
    ("RolloutService.Promote", PLANNERS),
    ("RolloutService.Rescan", ADMINS),
    ("RolloutService.Revoke", PLANNERS),
    ("RolloutService.SteerRollout", ADMINS),
    ("TokenService.AddToken", ADMINS),
    ("TokenService.ListTokens", ADMINS),
    ("TokenService.RevokeToken", ADMINS),
    ("TokenService.RotateToken", ADMINS),
];

/// Every route, and who may get it. The forms answer no GET.
const ROUTES: &[(&str, &[&str])] = &[
    ("/", VIEWERS),
    ("/answer-request", NOBODY),
    ("/approve-wave", NOBODY),
    ("/audit", FLEET_VIEWERS),
    ("/callback", NOBODY),
    ("/check-again", NOBODY),
    ("/cluster", VIEWERS),
    ("/clusters", VIEWERS),
    ("/events", VIEWERS),
    ("/exceptions", VIEWERS),
    ("/findings", VIEWERS),
    ("/healthz", ANYONE),
    ("/image", VIEWERS),
    ("/images", VIEWERS),
    ("/login", ANYONE),
    ("/logout", NOBODY),
    ("/metrics", ANYONE),
    ("/policies", VIEWERS),
    ("/policy", VIEWERS),
    ("/readyz", ANYONE),
    ("/request-exception", NOBODY),
    ("/sign-in", NOBODY),
    ("/style.css", ANYONE),
    ("/teams", VIEWERS),
    ("/workload", VIEWERS),
    ("/workloads", VIEWERS),
];

fn token_in(fleet: &Fleet, file: &str) -> String {
    let path = fleet.service.home().join(file);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    Access::read(&path).unwrap().token
}

#[test]
fn every_call_and_page_admits_exactly_its_roles() {
    let fleet = Fleet::start(&[]);
    for (name, role) in [("admin2", "admin"), ("viewer", "viewer"), ("enrol", "enrol"), ("revoked", "admin")]
    {
        fleet.cli(&format!("token add {name} --role {role} --out {name}"));
    }
    fleet.cli("token revoke revoked");
    fleet.cli("cluster add prod --out cluster");
    // Its token is bound to a Kubernetes cluster, which the calls below do not come from.
    let other = fleet.join("other");
    let callers = [
        ("admin", token_in(&fleet, "admin2")),
        ("planner", fleet.add_token("planner", "--role planner")),
        ("viewer", token_in(&fleet, "viewer")),
        ("team", fleet.add_token("team", "--role viewer --team checkout")),
        ("enrol", token_in(&fleet, "enrol")),
        ("cluster", token_in(&fleet, "cluster")),
        ("another cluster", Access::read(&other.shim.join_file()).unwrap().token),
        ("revoked", token_in(&fleet, "revoked")),
        ("guess", "countersign_guess".to_owned()),
        ("none", String::new()),
    ];
    assert_contains(&fleet.grpcurl("", &[], &["grpc.health.v1.Health/Check"]), "SERVING");
    let services = fleet.grpcurl("", &[], &["list"]);
    let served: String = services
        .lines()
        .filter(|name| name.starts_with("countersign."))
        .map(|name| fleet.grpcurl("", &[], &["list", name]))
        .collect();
    let served: BTreeSet<_> = served.lines().map(|call| call.trim_start_matches("countersign.v1.")).collect();
    assert_eq!(served, CALLS.iter().map(|(call, _)| *call).collect(), "give each call an entry");
    assert_eq!(routes(), Vec::from_iter(ROUTES.iter().map(|(path, _)| *path)), "give each route an entry");
    let dry_runs = calls().into_iter().filter(|(_, fields)| fields.contains(&"dry_run".to_owned()));
    let planned =
        CALLS.iter().filter(|(_, allowed)| *allowed == PLANNERS).map(|(call, _)| (*call).to_owned());
    assert_eq!(BTreeSet::from_iter(dry_runs.map(|(call, _)| call)), planned.collect());

    for (caller, token) in &callers {
        let may = |allowed: &[&str]| allowed == ANYONE || allowed.contains(caller);
        for (call, allowed) in CALLS {
            let request = match *call {
                "RequestService.RequestException" => json!({"expires": "2000-01-01T00:00:00Z"}),
                _ if *allowed == PLANNERS => json!({"dry_run": true}),
                _ => json!({}),
            };
            let reply = fleet.call(token, call, &request);
            assert_eq!(is_refused(&reply), !may(allowed), "{caller} at {call}: {reply}");
        }
        let cookie = fleet.cookie_for(token);
        for (path, allowed) in ROUTES {
            // A page of one thing is asked for none.
            let is_let_in = matches!(fleet.open(path, &cookie).status.as_u16(), 200 | 404);
            assert_eq!(is_let_in, may(allowed), "{caller} at {path}");
        }
    }

    let log = fleet.service.process().unwrap().log();
    assert!(log.lines().any(|line| line.contains("called Rescan") && line.contains("admin2")), "{log}");
    let stored = POSTGRES.dump(&fleet.database).unwrap() + &log + &fleet.cli("token list");
    assert!(callers.iter().all(|(_, token)| token.is_empty() || !stored.contains(token)));
}

#[test]
fn a_token_ends_when_it_expires_and_when_its_overlap_is_over() {
    let fleet = Fleet::start(&[]);
    let works = |file: &str| fleet.try_cli(&format!("--config {file} get")).is_ok();
    fleet.cli("token add brief --role viewer --expires 1s --out brief");
    fleet.cli("token add ci --role viewer --out first");
    fleet.cli("token rotate ci --overlap 1h --out second");
    assert!(works("first") && works("second"));
    fleet.cli("token rotate ci --overlap 1s --out third");
    eventually("the old tokens to end", || !works("brief") && !works("first") && !works("second"));
    assert!(works("third"));
    assert_exit(
        &fleet.try_cli(&format!("token rotate ci --out {}", fleet.service.admin_file().display())),
        1,
        "holds the token admin",
    );
    assert_exit(&fleet.try_cli("token revoke admin"), 1, "the last admin token");
    assert_exit(&fleet.try_cli("token add never --role viewer --expires 0s --out -"), 1, "would never work");
}

#[test]
fn a_shim_takes_a_rotated_token_and_is_cut_off_when_that_is_withdrawn() {
    let fleet = Fleet::start(&[signed("warn")]);
    let (cluster, image) = (fleet.join("prod"), fleet.unsigned("app").pinned());
    let says = |cause: &str| cluster.dry_run(&pod(&image)).0.stderr.contains(cause);
    fleet.cli(&format!("cluster rotate prod --overlap 0s --out {}", cluster.shim.join_file().display()));
    cluster.reach(fleet.apply(&[settings(json!({}))]));
    eventually("the new token to be used", || says("no signature"));

    let before = cluster.shim.revision();
    fleet.cli("token revoke cluster/prod");
    fleet.apply(&[signed("enforce")]);
    eventually("the shim to be refused", || says("Countersign unreachable"));
    assert_eq!(cluster.shim.revision(), before, "its stream went on");
}

#[test]
fn one_join_file_does_not_serve_two_clusters() {
    let fleet = Fleet::start(&[signed("warn")]);
    let (first, mut second) = (fleet.join("first"), fleet.join("second"));
    let image = fleet.unsigned("app").pinned();
    second.shim.stop(SIGKILL).unwrap();
    std::fs::copy(first.shim.join_file(), second.shim.join_file()).unwrap();
    std::fs::remove_dir_all(second.shim.state_dir()).unwrap();
    let shim = second.shim.spawn().unwrap();
    eventually("the refusal", || shim.log().contains("--rebuilt"));
    first.run(&image).warned("no signature", "signed");
}

#[test]
fn own_certificates_are_reloaded_and_clients_can_be_made_to_show_one() {
    let mut fleet = Fleet::start(&[]);
    let home = fleet.service.home().to_owned();
    let issue = |name: &str, ca: &Identity| {
        let Identity { certificate, key } =
            ca.issue(vec!["127.0.0.1".into(), "localhost".into()], Duration::from_secs(3600)).unwrap();
        for (suffix, pem) in [("crt", &certificate), ("key", &key), ("ca", &ca.certificate)] {
            std::fs::write(home.join(format!("{name}.{suffix}")), pem).unwrap();
        }
    };
    let [old, new, clients] = ["Old", "New", "Clients"].map(|name| Identity::new_ca(name).unwrap());
    let access = Access::read(&fleet.service.admin_file()).unwrap();
    for (file, ca) in [("old", &old), ("new", &new)] {
        std::fs::write(home.join(file), Access { ca: ca.certificate.clone(), ..access.clone() }.to_yaml())
            .unwrap();
    }
    issue("server", &old);
    fleet
        .service
        .restart_with(&["--tls-cert=server.crt", "--tls-key=server.key", "--tls-ca=server.ca"], &[])
        .unwrap();
    fleet.cli("--config old get");
    issue("server", &new);
    eventually("the new certificate", || fleet.try_cli("--config new get").is_ok());
    assert_exit(&fleet.try_cli("--config old get"), 2, "invalid peer certificate");

    for (name, ca) in [("client", &clients), ("stranger", &old)] {
        issue(name, ca);
        let [key, request] = ["key", "csr"].map(|suffix| format!("{name}.{suffix}"));
        std::fs::write(home.join("signer.key"), &ca.key).unwrap();
        std::fs::write(home.join("usage"), "extendedKeyUsage=clientAuth").unwrap();
        let ask = format!("req -new -subj /CN={name} -key {key} -out {request}");
        let sign =
            format!("x509 -req -in {request} -CA {name}.ca -CAkey signer.key -extfile usage -out {name}.crt");
        for command in [ask, sign] {
            run(Command::new("openssl").current_dir(&home).args(command.split(' ')), "")
                .unwrap()
                .ok()
                .unwrap();
        }
    }
    fleet.service.restart_with(&["--client-ca=client.ca"], &[]).unwrap();
    fleet.cli("--config new --client-cert client.crt --client-key client.key get");
    assert!(!fleet.try_cli("--config new --client-cert stranger.crt --client-key stranger.key get").is_ok());
    assert!(!fleet.try_cli("--config new get").is_ok());
}
