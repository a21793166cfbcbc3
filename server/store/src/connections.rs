//! The way to Postgres, and the time limits that keep one session from holding up the rest.

use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Connection as _, PgConnection};
use tokio::time::timeout;

use crate::{Error, Result};

/// A session that says nothing for this long inside a transaction is ended, which frees its locks.
pub(crate) const SILENCE_TIME: Duration = Duration::from_secs(20);
/// Postgres ends a slow statement itself, so a connection that has not answered by then is lost.
const ANSWER_TIME: Duration = Duration::from_secs(70);

#[derive(Clone)]
pub(crate) struct Database {
    pub options: PgConnectOptions,
    /// A pooler such as PgBouncer may give each transaction another session, and that session to others.
    pub is_behind_pooler: bool,
}

/// How long a statement may wait for a lock, and run.
pub(crate) struct TimeLimits {
    pub lock: Duration,
    pub statement: Duration,
}

/// Returns a first connection, which prepares no named statement. It is in no pool, which would retry
/// until its timeout and hide why it could not connect.
pub(crate) async fn connect(mut options: PgConnectOptions) -> Result<(PgConnection, Database)> {
    if options.get_application_name().is_none() {
        options = options.application_name("countersign");
    }
    // PgBouncer refuses this setting, and we read no floating-point number as text.
    let options = options.extra_float_digits(None);
    let unprepared = options.clone().statement_cache_capacity(0);
    let mut connection = in_time(async { Ok(PgConnection::connect_with(&unprepared).await?) }).await?;
    let is_behind_pooler = in_time(is_behind_pooler(&mut connection)).await?;
    let options = if is_behind_pooler { unprepared } else { options };
    Ok((connection, Database { options, is_behind_pooler }))
}

/// A pooler starts its sessions by itself, and only afterwards sets what its client asked for.
async fn is_behind_pooler(connection: &mut PgConnection) -> Result<bool> {
    let mut transaction = connection.begin().await.map_err(Error::from_first_transaction)?;
    let query = sqlx::query_scalar!(
        r#"SELECT source <> 'client' AS "is_behind_pooler!" FROM pg_settings WHERE name = 'application_name'"#,
    );
    let is_behind_pooler = query.fetch_one(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(is_behind_pooler)
}

/// Gives up on work whose connection has gone silent. Use it where no caller's deadline does so.
pub async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(ANSWER_TIME, work).await.map_err(|_| Error::Silent)?
}

impl TimeLimits {
    /// Sets them for the rest of the session. The TCP settings end one whose replica has left the network.
    pub fn for_session(&self) -> AssertSqlSafe<String> {
        let silence = SILENCE_TIME.as_millis();
        let settings = self.settings("SESSION");
        AssertSqlSafe(format!("{settings} SET tcp_user_timeout = {silence}; SET tcp_keepalives_idle = 10"))
    }

    /// Begins a transaction with `begin`, and sets them for that transaction alone.
    pub fn for_transaction(&self, begin: &'static str) -> AssertSqlSafe<String> {
        AssertSqlSafe(format!("{begin}; {}", self.settings("LOCAL")))
    }

    /// JIT is off since the planner takes each JSON list for 100 rows, and would compile queries that
    /// take a millisecond.
    fn settings(&self, scope: &'static str) -> String {
        let values = [
            ("jit", 0),
            ("lock_timeout", self.lock.as_millis()),
            ("statement_timeout", self.statement.as_millis()),
            ("idle_in_transaction_session_timeout", SILENCE_TIME.as_millis()),
        ];
        values.map(|(name, value)| format!("SET {scope} {name} = {value};")).concat()
    }
}
