//! No lock in Postgres is held for good, and writers do not deadlock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use countersign_proto::v1::document_service_client::DocumentServiceClient;
use countersign_proto::v1::inventory_service_client::InventoryServiceClient;
use countersign_proto::v1::object_service_client::ObjectServiceClient;
use countersign_proto::v1::{
    Container, InventoryItem, JudgeObjectsRequest, ListedObject, Resource, RollbackRequest, SyncRequest,
    WorkloadId,
};
use futures::future::join_all;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpStream};

use super::*;

const LOCK_THE_FLEET: &str = "UPDATE fleet SET revision = revision";
const WAITING: &str = "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";

/// Relays to Postgres. A connection that sends `last_words` stays open, but passes nothing on from then.
/// Returns the database's URL through the relay, and whether a connection has gone silent.
fn relay(database: &str, last_words: &'static str) -> (String, Arc<AtomicBool>) {
    let postgres = database.split(['@', '/']).nth(3).unwrap().to_owned();
    let address = free_address().unwrap();
    let url = database.replace(&postgres, &address.to_string());
    let listener = block_on(TcpListener::bind(address)).unwrap();
    let is_silent = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&is_silent);
    http::runtime().unwrap().spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let Ok(server) = TcpStream::connect(&postgres).await else { return };
            tokio::spawn(relay_connection(client, server, last_words, Arc::clone(&flag)));
        }
    });
    (url, is_silent)
}

async fn relay_connection(
    mut client: TcpStream,
    mut server: TcpStream,
    last_words: &str,
    is_silent: Arc<AtomicBool>,
) -> std::io::Result<()> {
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let mut buffer = vec![0; 1 << 16];
    let forward = async {
        loop {
            let length = from_client.read(&mut buffer).await?;
            if length == 0 {
                return std::io::Result::Ok(false);
            }
            if String::from_utf8_lossy(&buffer[..length]).contains(last_words) {
                return Ok(true);
            }
            to_server.write_all(&buffer[..length]).await?;
        }
    };
    let has_gone_silent = tokio::select! {
        said_last_words = forward => said_last_words?,
        _ = tokio::io::copy(&mut from_server, &mut to_client) => false,
    };
    if has_gone_silent {
        is_silent.store(true, Ordering::Relaxed);
        tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await?;
    }
    Ok(())
}

fn revoke(fleet: &Fleet) -> Output {
    fleet.try_cli(&format!("revoke --digest sha256:{}", "1".repeat(64)))
}

#[test]
fn a_connection_that_goes_silent_inside_apply_is_shown_and_loses_its_lock() {
    let fleet = Fleet::start(&[]);
    let (url, is_silent) = relay(&fleet.database, "INSERT INTO revisions");
    let replica = Service::start(&[&format!("--database-url={url}")], None).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| replica.cli(&["apply", "-f", "-"], &signed("warn").to_string()));
        eventually("the connection to go silent", || is_silent.load(Ordering::Relaxed));
        let silent_since = Instant::now();
        let revoked = scope.spawn(|| revoke(&fleet));
        eventually("doctor to show the lock", || diagnosis(&fleet, "lock")["status"] == "fail");
        revoked.join().unwrap().ok().unwrap();
        assert!(silent_since.elapsed() < Duration::from_secs(30));
        replica.process().unwrap().signal(SIGKILL).unwrap();
    });
    assert_eq!(fleet.sql("SELECT action FROM revisions"), "revoke");
    assert_eq!(diagnosis(&fleet, "lock"), Value::Null);
}

#[test]
fn a_silent_replica_of_the_first_release_is_ended_but_a_persons_session_is_only_shown() {
    let [fleet, other] = [(); 2].map(|()| Fleet::start(&[]));
    let person = POSTGRES.hold(&other.database, LOCK_THE_FLEET).unwrap();
    // Such a replica sets no time limit and no application name.
    let _replica =
        POSTGRES.hold(&fleet.database, &format!("SET application_name = ''; {LOCK_THE_FLEET}")).unwrap();
    thread::scope(|scope| {
        let held_up = scope.spawn(|| revoke(&other));
        revoke(&fleet).ok().unwrap();
        assert_exit(&held_up.join().unwrap(), 2, "another session holds a lock");
    });
    let fix = diagnosis(&other, "lock")["fix"].take();
    assert_contains(fix.as_str().unwrap(), &format!("pg_terminate_backend({})", person.pid));
    // Neither does that lock keep a replica from starting.
    let token_file = other.service.home().join("token");
    std::fs::write(&token_file, Access::read(&other.service.admin_file()).unwrap().token).unwrap();
    let database = format!("--database-url={}", other.database);
    Service::start(&[&database, &format!("--admin-token-file={}", token_file.display())], None).unwrap();
}

#[test]
fn thirty_two_rollbacks_at_once_all_work() {
    let fleet = Fleet::start(&[signed("warn")]);
    fleet.apply(&[signed("enforce")]);
    let client = DocumentServiceClient::new(connect(&fleet.service.admin_file()));
    let roll_back = move |number: i64| {
        let mut client = client.clone();
        async move { client.rollback(RollbackRequest { revision: 1 + number % 2, ..Default::default() }).await }
    };
    // They gather behind this lock, so that they do come at once.
    let gate = POSTGRES.hold(&fleet.database, LOCK_THE_FLEET).unwrap();
    let rollbacks = http::runtime().unwrap().spawn(join_all((0..32).map(roll_back)));
    eventually("the rollbacks to wait", || fleet.sql(WAITING) == "t");
    let read_meanwhile = fleet.try_cli("history");
    drop(gate);
    let failures: Vec<_> = block_on(rollbacks).unwrap().into_iter().filter_map(Result::err).collect();
    assert!(failures.is_empty(), "{} failed: {failures:?}", failures.len());
    assert_contains(&read_meanwhile.ok().unwrap(), "apply");
}

#[test]
fn saving_a_cel_policys_results_during_a_scan_is_no_deadlock() {
    let postgres = Postgres::start().unwrap();
    let images = policy("images", "warn", "**", always("fail"));
    let fleet = Fleet::start_on(postgres.new_database().unwrap(), &[], &[images]);
    let shim = connect_as_shim(&fleet, "prod");
    let id = |number| WorkloadId {
        namespace: "shop".into(),
        kind: "Deployment".into(),
        name: format!("w{number:02}"),
    };
    // The workloads are stored in the opposite order to that of their names.
    for sequence in 0..20 {
        let item = InventoryItem {
            id: Some(id(20 - sequence)),
            on_restart: vec![Container { name: "app".into(), image: "app".into(), ..Container::default() }],
            ..InventoryItem::default()
        };
        let report =
            SyncRequest { epoch: "1".into(), sequence, changed: vec![item], ..SyncRequest::default() };
        block_on(InventoryServiceClient::new(shim.clone()).sync(report)).unwrap();
    }
    let is_scanned = || fleet.sql("SELECT count(*) FROM reporting.workloads WHERE awaits_scan") == "0";
    eventually("the first scan", is_scanned);
    fleet.sql(
        "CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.15); RETURN NEW; END';
         CREATE TRIGGER linger BEFORE UPDATE OF revision ON workloads FOR EACH ROW EXECUTE FUNCTION linger()",
    );

    let mut spec = requiring("false");
    spec["matchConstraints"] = matching("apps", "deployments");
    let revision = fleet.apply(&cel_policy("objects", spec, json!({"validationActions": ["Warn"]})));
    fleet.cli("rescan");
    let listed = |number| ListedObject {
        object: workload("Deployment", &id(number).name, "app").to_string().into_bytes(),
        workload: Some(id(number)),
        ..ListedObject::default()
    };
    let page = JudgeObjectsRequest {
        scan: "1".into(),
        revision: revision.cast_signed(),
        resource: Some(Resource {
            group: "apps".into(),
            version: "v1".into(),
            resource: "deployments".into(),
            ..Resource::default()
        }),
        objects: (1..=20).map(listed).collect(),
        last: true,
        ..JudgeObjectsRequest::default()
    };
    eventually("the scan to be saving", || {
        fleet.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1"
    });
    block_on(ObjectServiceClient::new(shim).judge_objects(page)).unwrap();

    eventually("the second scan", is_scanned);
    assert!(!postgres.log().contains("deadlock"), "{}", postgres.log());
    assert_eq!(
        fleet.sql("SELECT policy, failing FROM reporting.readiness ORDER BY 1"),
        "images|20\nobjects|20"
    );
}
