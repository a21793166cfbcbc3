//! Connections that the queries share.
//!
//! Behind a pooler only a transaction keeps its session. So there each query gets a transaction of its
//! own, which also carries the time limits, and nothing is left in a session for the next client.

use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt as _, StreamExt as _, TryFutureExt as _, TryStreamExt as _};
use sqlx::postgres::{PgPoolOptions, PgQueryResult, PgRow, PgStatement, PgTypeInfo};
use sqlx::{Connection as _, Either, Execute, Executor, PgConnection, PgPool, Postgres, SqlStr, Transaction};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::connections::{Database, TimeLimits};

const LIMITS: TimeLimits = TimeLimits {
    // Longer than a silence, so that whoever waits behind a silent session gets the lock.
    lock: Duration::from_secs(30),
    statement: Duration::from_secs(60),
};
const DIRECT: Size = Size { queries: 13, changes: 3, lifetime: Duration::from_secs(1800) };
/// In session mode a stock PgBouncer serves 20 connections, and the rest wait. So three replicas must
/// fit, and a connection soon gives up its place in case there are more.
const BEHIND_POOLER: Size = Size { queries: 5, changes: 1, lifetime: Duration::from_secs(5) };
const QUERY_WAIT: Duration = Duration::from_secs(5);
/// Changes to the fleet go one at a time, so one may wait for many others.
const CHANGE_WAIT: Duration = Duration::from_secs(55);
/// A connection that was in use this lately is not tested first.
const FRESH_TIME: Duration = Duration::from_millis(100);
const PING_TIME: Duration = Duration::from_secs(2);

/// How many connections a replica has for each purpose, and how long it keeps one.
struct Size {
    queries: u32,
    changes: u32,
    lifetime: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Pool {
    connections: PgPool,
    is_behind_pooler: bool,
}

/// Connections that were made before this time are not used again.
#[derive(Clone, Default)]
pub(crate) struct Retirement(watch::Sender<Option<Instant>>);

impl Retirement {
    pub fn retire_all(&self) {
        self.0.send_replace(Some(Instant::now()));
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<Instant>> {
        self.0.subscribe()
    }

    fn covers(&self, age: Duration) -> bool {
        self.0.borrow().is_some_and(|time| time.elapsed() <= age)
    }
}

impl Pool {
    pub fn for_queries(database: &Database, retirement: &Retirement) -> Self {
        let options =
            PgPoolOptions::new().max_connections(size(database).queries).acquire_timeout(QUERY_WAIT);
        Self::new(options, database, retirement.clone())
    }

    pub fn for_changes(database: &Database, retirement: &Retirement) -> Self {
        let options =
            PgPoolOptions::new().max_connections(size(database).changes).acquire_timeout(CHANGE_WAIT);
        Self::new(options, database, retirement.clone())
    }

    fn new(options: PgPoolOptions, database: &Database, retirement: Retirement) -> Self {
        let is_behind_pooler = database.is_behind_pooler;
        let connections = options
            .after_connect(move |connection, _| {
                Box::pin(async move {
                    if !is_behind_pooler {
                        connection.execute(LIMITS.for_session()).await?;
                    }
                    Ok(())
                })
            })
            .max_lifetime(size(database).lifetime)
            .test_before_acquire(false)
            .before_acquire(move |connection, times| {
                let is_retired = retirement.covers(times.age);
                Box::pin(async move {
                    Ok(!is_retired && (times.idle_for < FRESH_TIME || answers(connection).await))
                })
            })
            // The pool's own test has no time limit, so a silent connection would keep its place for good.
            .after_release(|connection, _| {
                Box::pin(async move {
                    // Or each connection would keep the room of the largest attestation that it has carried.
                    connection.shrink_buffers();
                    Ok(answers(connection).await)
                })
            })
            .connect_lazy_with(database.options.clone());
        Self { connections, is_behind_pooler }
    }

    pub async fn begin(&self) -> sqlx::Result<Transaction<'static, Postgres>> {
        self.begin_with("BEGIN").await
    }

    /// Begins a transaction that reads everything as of one instant.
    pub async fn begin_snapshot(&self) -> sqlx::Result<Transaction<'static, Postgres>> {
        self.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await
    }

    /// Fails soon if the database is not there.
    pub async fn reach(&self) -> sqlx::Result<()> {
        self.connections.acquire().await.map(drop)
    }

    /// The connections, if each is a session of its own.
    pub fn direct(&self) -> Option<&PgPool> {
        (!self.is_behind_pooler).then_some(&self.connections)
    }

    async fn begin_with(&self, begin: &'static str) -> sqlx::Result<Transaction<'static, Postgres>> {
        if self.is_behind_pooler {
            return self.connections.begin_with(LIMITS.for_transaction(begin)).await;
        }
        self.connections.begin_with(begin).await
    }
}

impl<'p> Executor<'p> for &'p Pool {
    type Database = Postgres;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, sqlx::Result<Either<PgQueryResult, PgRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        if let Some(connections) = self.direct() {
            return connections.fetch_many(query);
        }
        let results = async move {
            let mut transaction = self.begin().await?;
            let results: Vec<_> = transaction.fetch_many(query).try_collect().await?;
            transaction.commit().await?;
            Ok(stream::iter(results).map(Ok))
        };
        results.try_flatten_stream().boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<PgRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        if let Some(connections) = self.direct() {
            return connections.fetch_optional(query);
        }
        self.fetch_all(query).map_ok(|rows| rows.into_iter().next()).boxed()
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [PgTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<PgStatement>>
    where
        'p: 'e,
    {
        self.connections.prepare_with(sql, parameters)
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<sqlx::Describe<Postgres>>>
    where
        'p: 'e,
    {
        self.connections.describe(sql)
    }
}

fn size(database: &Database) -> Size {
    if database.is_behind_pooler { BEHIND_POOLER } else { DIRECT }
}

async fn answers(connection: &mut PgConnection) -> bool {
    matches!(timeout(PING_TIME, connection.ping()).await, Ok(Ok(())))
}
