//! Brings the schema up to date, in one transaction. So it needs no session of its own, and a failure
//! leaves the schema as the last release knows it.

use std::time::Duration;

use sqlx::{Connection as _, PgConnection};

use crate::Result;
use crate::connections::TimeLimits;

const LIMITS: TimeLimits = TimeLimits {
    // Every other query of a table waits behind a migration that waits for it.
    lock: Duration::from_secs(3),
    // A migration may rewrite every row of a large table.
    statement: Duration::from_secs(6 * 3600),
};
/// The first key of the advisory lock that lets one replica migrate at a time.
const MIGRATION_LOCK: i32 = 2;

pub(crate) async fn run(mut connection: PgConnection) -> Result<()> {
    let mut migrator = sqlx::migrate!("../../migrations");
    // During an upgrade, a replica of the version before must still start.
    migrator.set_ignore_missing(true);
    // Its own lock belongs to the session, which a pooler would keep after a failure.
    migrator.set_locking(false);

    let mut transaction = connection.begin_with(LIMITS.for_transaction("BEGIN")).await?;
    sqlx::query!("SELECT pg_advisory_xact_lock($1, 0)", MIGRATION_LOCK).execute(&mut *transaction).await?;
    migrator.run(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(connection.close().await?)
}
