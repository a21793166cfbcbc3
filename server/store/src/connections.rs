//! Connections to Postgres, and the time limits that keep one of them from holding up the rest.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection as _, PgConnection, PgPool};
use tokio::time::timeout;

use crate::{Error, Result};

/// A session that says nothing for this long inside a transaction is ended, which frees its locks.
pub(crate) const SILENCE_TIME: Duration = Duration::from_secs(20);
/// Longer than a silence, so that whoever waits behind a silent session gets the lock.
const LOCK_TIME: Duration = Duration::from_secs(30);
const STATEMENT_TIME: Duration = Duration::from_secs(60);
/// Postgres ends a slow statement itself, so a connection that has not answered by then is lost.
const ANSWER_TIME: Duration = Duration::from_secs(70);
/// Every other query of a table waits behind a migration that waits for it.
const MIGRATION_LOCK_TIME: Duration = Duration::from_secs(3);
/// A migration may rewrite every row of a large table.
const MIGRATION_TIME: Duration = Duration::from_secs(6 * 3600);

const QUERY_CONNECTIONS: u32 = 13;
const QUERY_WAIT: Duration = Duration::from_secs(5);
const CHANGE_CONNECTIONS: u32 = 3;
/// Changes to the fleet go one at a time, so one may wait for many others.
const CHANGE_WAIT: Duration = Duration::from_secs(55);
/// A connection that was in use this lately is not tested first.
const FRESH_TIME: Duration = Duration::from_millis(100);
const PING_TIME: Duration = Duration::from_secs(2);

/// Names our sessions in `pg_stat_activity`, unless the URL gives another name.
pub(crate) fn named(options: PgConnectOptions) -> PgConnectOptions {
    if options.get_application_name().is_some() {
        return options;
    }
    options.application_name("countersign")
}

pub(crate) fn for_queries(options: PgConnectOptions) -> PgPool {
    pool().max_connections(QUERY_CONNECTIONS).acquire_timeout(QUERY_WAIT).connect_lazy_with(options)
}

pub(crate) fn for_changes(options: PgConnectOptions) -> PgPool {
    pool().max_connections(CHANGE_CONNECTIONS).acquire_timeout(CHANGE_WAIT).connect_lazy_with(options)
}

/// This is no pool, which would retry until its timeout and hide why it could not connect.
pub(crate) async fn for_migrations(options: &PgConnectOptions) -> Result<PgConnection> {
    let mut connection = in_time(async { Ok(PgConnection::connect_with(options).await?) }).await?;
    configure(&mut connection, MIGRATION_LOCK_TIME, MIGRATION_TIME).await?;
    // The migrator holds its lock between transactions too.
    let query =
        sqlx::query!("SELECT set_config('idle_session_timeout', $1, false)", milliseconds(SILENCE_TIME));
    query.fetch_all(&mut connection).await?;
    Ok(connection)
}

/// Gives up on work whose connection has gone silent. Use it where no caller's deadline does so.
pub async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(ANSWER_TIME, work).await.map_err(|_| Error::Silent)?
}

fn pool() -> PgPoolOptions {
    PgPoolOptions::new()
        .after_connect(|connection, _| Box::pin(configure(connection, LOCK_TIME, STATEMENT_TIME)))
        .test_before_acquire(false)
        .before_acquire(|connection, age| {
            Box::pin(async move { Ok(age.idle_for < FRESH_TIME || answers(connection).await) })
        })
        // The pool's own test has no time limit, so a silent connection would keep its place for good.
        .after_release(|connection, _| Box::pin(async move { Ok(answers(connection).await) }))
}

async fn answers(connection: &mut PgConnection) -> bool {
    matches!(timeout(PING_TIME, connection.ping()).await, Ok(Ok(())))
}

async fn configure(connection: &mut PgConnection, lock: Duration, statement: Duration) -> sqlx::Result<()> {
    // JIT is off since the planner takes each JSON list for 100 rows, and would compile queries that
    // take a millisecond. The TCP settings end a session whose replica has left the network.
    let query = sqlx::query!(
        "SELECT set_config(name, value, false) FROM (VALUES
             ('jit', 'off'),
             ('lock_timeout', $1),
             ('statement_timeout', $2),
             ('idle_in_transaction_session_timeout', $3),
             ('tcp_user_timeout', $3),
             ('tcp_keepalives_idle', '10')
         ) settings(name, value)",
        milliseconds(lock),
        milliseconds(statement),
        milliseconds(SILENCE_TIME),
    );
    query.fetch_all(connection).await?;
    Ok(())
}

fn milliseconds(time: Duration) -> String {
    time.as_millis().to_string()
}
