//! Whether Postgres answers, has a lock that is stuck, and has the right time.

use countersign_store::{Store, StuckLock};
use countersign_workload::text::count;
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, timeout};

use super::{CHECK_TIME, Check, Diagnosis, unread};

const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(60);

/// Locks and the clock get a row only when something is wrong with them.
pub(super) async fn all(store: &Store) -> Vec<Diagnosis> {
    let (health, locks, clock) = tokio::join!(health(store), locks(store), clock(store));
    let mut checks = vec![health];
    checks.extend(locks);
    checks.extend(clock);
    checks
}

async fn health(store: &Store) -> Diagnosis {
    let check = Check::new("database", "Postgres");
    let started = Instant::now();
    match timeout(CHECK_TIME, store.health()).await {
        Ok(Ok((version, false))) => {
            check.ok(format!("version {version}, answers in {} ms", started.elapsed().as_millis()))
        }
        Ok(Ok((_, true))) => check.fail("it is read-only", "Point --database-url at the primary."),
        _ => check.fail(
            "it does not answer; policies cannot change, and events wait in the shims",
            "Start Postgres, or check --database-url and the network. The service's log has the cause.",
        ),
    }
}

async fn locks(store: &Store) -> Vec<Diagnosis> {
    let Ok(Ok(stuck)) = timeout(CHECK_TIME, store.stuck_locks()).await else {
        return vec![unread("database")];
    };
    stuck.into_iter().map(stuck_lock).collect()
}

fn stuck_lock(StuckLock { pid, user, application, seconds, waiting }: StuckLock) -> Diagnosis {
    let waiting = count(waiting.try_into().unwrap_or_default(), "session");
    Check::new("database", "lock").fail(
        format!(
            "session {pid} (user {user:?}, application {application:?}) has held a lock for {seconds} s, with {waiting} waiting"
        ),
        format!(
            "A replica's session is ended after 20 s of silence. End any other in Postgres: SELECT pg_terminate_backend({pid});"
        ),
    )
}

async fn clock(store: &Store) -> Option<Diagnosis> {
    let theirs = timeout(CHECK_TIME, store.now()).await.ok()?.ok()?;
    let ours = Timestamp::now();
    if theirs.duration_since(ours).abs() <= CLOCK_TOLERANCE {
        return None;
    }
    Some(Check::new("database", "clock").warn(
        format!("Postgres says that it is {theirs:.0}, and this replica {ours:.0}"),
        "Set the wrong clock. Exceptions and tokens end by the replicas' clocks.",
    ))
}
