//! All of Countersign's SQL.

mod clusters;
mod documents;
mod events;
mod evidence;
mod fleet;
mod health;
mod indexes;
mod inventory;
mod materials;
mod objects;
mod reports;
mod scans;
mod search;
mod secrets;
mod tallies;
mod time;
mod tokens;

use std::time::Duration;

pub use clusters::{Cluster, ClusterId, Contact};
pub use documents::{DocumentEdit, Revision, RevisionChange, StoredDocument};
pub use events::{Event, EventCursor, EventFinding, ListedEvent};
pub use evidence::{Claim, EvidenceKey, Freshness, StoredEvidence};
pub use fleet::{CaFiles, Changes, FleetRows, Stamp};
pub use health::RegistryTrouble;
pub use inventory::{InventoryReport, ReportedWorkload, StoredWorkload, WorkloadKey};
pub use materials::StoredMaterial;
pub use objects::{JudgedObject, NativeCount, NativeStatus, ObjectStanding, ScanProblems};
pub use reports::{
    Adoption, ClusterStanding, Counts, ExceptionUse, Filter, ImageToSign, OpenFinding, PolicyQuiet, Readiness,
};
pub use scans::{PolicyOutcome, ScanFinding, ScanJob, Scanned, State};
pub use search::{FoundWorkload, WorkloadSearch};
pub use sqlx::postgres::PgConnectOptions;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection as _, PgConnection, PgPool};
pub use tokens::{Role, Token, TokenHash};

const MAX_CONNECTIONS: u32 = 16;
/// A connection that was in use this lately is not tested first.
const FRESH_TIME: Duration = Duration::from_millis(100);
const ACQUIRE_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error(transparent)]
    Migration(#[from] sqlx::migrate::MigrateError),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Store {
    pool: PgPool,
}

impl Store {
    /// Connects and brings the schema up to date. Replicas that start together take turns.
    pub async fn open(options: PgConnectOptions) -> Result<Self> {
        // During an upgrade, a replica of the version before must still start.
        let mut migrator = sqlx::migrate!("../../migrations");
        migrator.set_ignore_missing(true);
        past_deadlocks(|| async {
            // A pool would retry until its timeout, and hide why it could not connect.
            let mut connection = PgConnection::connect_with(&options).await?;
            migrator.run(&mut connection).await?;
            Ok(connection.close().await?)
        })
        .await?;
        let pool = PgPoolOptions::new()
            .max_connections(MAX_CONNECTIONS)
            .acquire_timeout(ACQUIRE_TIME)
            // The planner takes each JSON list for 100 rows, and would compile queries that take a millisecond.
            .after_connect(|connection, _| {
                Box::pin(async { sqlx::raw_sql("SET jit = off").execute(connection).await.map(drop) })
            })
            .test_before_acquire(false)
            .before_acquire(|connection, age| {
                Box::pin(async move { Ok(age.idle_for < FRESH_TIME || connection.ping().await.is_ok()) })
            });
        Ok(Self { pool: pool.connect_lazy_with(options) })
    }
}

/// For work that nobody else would try again if Postgres ended it to break a deadlock.
async fn past_deadlocks<T, F: Future<Output = Result<T>>>(work: impl Fn() -> F) -> Result<T> {
    const TRIES: usize = 5;
    for _ in 1..TRIES {
        match work().await {
            Err(error) if error.is_deadlock() => {}
            settled => return settled,
        }
    }
    work().await
}

impl Error {
    fn is_deadlock(&self) -> bool {
        let cause = match self {
            Self::Database(cause)
            | Self::Migration(sqlx::migrate::MigrateError::ExecuteMigration(cause, _)) => cause,
            Self::Migration(_) => return false,
        };
        cause.as_database_error().and_then(|cause| cause.code()).is_some_and(|code| code == "40P01")
    }
}
