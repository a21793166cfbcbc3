//! What every replica keeps a copy of, and how it learns that the copy is out of date.

use std::time::Instant;

use sqlx::postgres::PgListener;
use sqlx::{PgConnection, Postgres, Transaction};
use tokio::sync::watch;

use crate::clusters::{self, Cluster};
use crate::document_updates::{self, DocumentUpdate, DocumentsVersion};
use crate::previews::{self, StoredPreview};
use crate::tokens::{self, Token};
use crate::{Result, Store};

const CHANNEL: &str = "countersign_fleet";

/// Differs after any change to documents, clusters, tokens or previews.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp(pub(crate) String);

/// The fleet at one instant.
pub struct FleetRows {
    pub stamp: Stamp,
    pub documents: DocumentUpdate,
    pub clusters: Vec<Cluster>,
    pub tokens: Vec<Token>,
    pub previews: Vec<StoredPreview>,
}

/// The fleet's certificate authority, in PEM.
pub struct CaFiles {
    pub certificate: String,
    pub key: String,
}

/// Notifications of changes. Some may be lost, so poll [`Store::stamp`] too.
pub struct Changes {
    listener: PgListener,
    retired: watch::Receiver<Option<Instant>>,
}

impl Changes {
    /// False once the connection is of no more use.
    pub async fn next(&mut self) -> bool {
        tokio::select! {
            notification = self.listener.recv() => notification.is_ok(),
            _ = self.retired.changed() => false,
        }
    }
}

impl Store {
    /// Every replica asks this all the time, so it is also how one notices a failover. The old primary
    /// may keep its connections open as a standby, while new ones reach the new primary.
    pub async fn stamp(&self) -> Result<Stamp> {
        let query = sqlx::query!(
            r#"SELECT stamp::text AS "stamp!", current_setting('transaction_read_only')::bool AS "is_read_only!" FROM fleet"#,
        );
        let row = query.fetch_one(&self.pool).await?;
        if row.is_read_only {
            self.retirement.retire_all();
        }
        Ok(Stamp(row.stamp))
    }

    pub async fn fleet(&self, known: DocumentsVersion) -> Result<FleetRows> {
        let mut snapshot = self.pool.begin_snapshot().await?;
        let query = sqlx::query!(r#"SELECT stamp::text AS "stamp!", revision FROM fleet"#);
        let fleet = query.fetch_one(&mut *snapshot).await?;
        let documents = document_updates::read(&mut snapshot, known, fleet.revision).await?;
        let clusters = clusters::all(&mut snapshot).await?;
        let tokens = tokens::all(&mut snapshot).await?;
        let previews = previews::all(&mut snapshot).await?;
        snapshot.commit().await?;
        Ok(FleetRows { stamp: Stamp(fleet.stamp), documents, clusters, tokens, previews })
    }

    /// Begins a transaction that will lock the fleet. Take no other connection until it ends.
    pub(crate) async fn begin_change(&self) -> Result<Transaction<'static, Postgres>> {
        // The wait for a turn may be long, so first see that the database is there at all.
        self.pool.reach().await?;
        Ok(self.change_pool.begin().await?)
    }

    /// Runs a statement and, if it changed a row, tells every replica.
    pub(crate) async fn change(
        &self,
        query: sqlx::query::Query<'_, sqlx::Postgres, sqlx::postgres::PgArguments>,
    ) -> Result<()> {
        let mut transaction = self.begin_change().await?;
        if query.execute(&mut *transaction).await?.rows_affected() > 0 {
            announce(&mut transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// None behind a pooler, which may hand the listening session to any other client.
    pub async fn changes(&self) -> Result<Option<Changes>> {
        let Some(pool) = self.pool.direct() else { return Ok(None) };
        let retired = self.retirement.subscribe();
        let mut listener = PgListener::connect_with(pool).await?;
        listener.listen(CHANNEL).await?;
        Ok(Some(Changes { listener, retired }))
    }

    /// Stores `candidate` unless the fleet has a CA, and returns the one that it has now.
    pub async fn adopt_ca(&self, candidate: &CaFiles) -> Result<CaFiles> {
        // Reading takes no lock, so a replica can start while the fleet's is stuck.
        let query = sqlx::query_as!(
            CaFiles,
            r#"SELECT ca_certificate AS "certificate!", ca_key AS "key!" FROM fleet WHERE ca_key IS NOT NULL"#,
        );
        if let Some(adopted) = query.fetch_optional(&self.pool).await? {
            return Ok(adopted);
        }
        let query = sqlx::query_as!(
            CaFiles,
            r#"UPDATE fleet SET ca_certificate = coalesce(ca_certificate, $1), ca_key = coalesce(ca_key, $2)
               RETURNING ca_certificate AS "certificate!", ca_key AS "key!""#,
            candidate.certificate,
            candidate.key,
        );
        Ok(query.fetch_one(&self.pool).await?)
    }
}

/// Tells every replica, once the transaction commits.
pub(crate) async fn announce(transaction: &mut PgConnection) -> Result<()> {
    sqlx::query!("UPDATE fleet SET stamp = gen_random_uuid()").execute(&mut *transaction).await?;
    sqlx::query!("SELECT pg_notify($1, '')", CHANNEL).execute(transaction).await?;
    Ok(())
}
