//! Clusters, and the tokens of clusters and admins.

use countersign_workload::Labels;
use jiff::Timestamp;
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::time::SqlTime;
use crate::{Result, Store, fleet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::Type)]
#[sqlx(transparent)]
pub struct ClusterId(i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::Type)]
#[sqlx(transparent, no_pg_array)]
pub struct TokenHash(pub [u8; 32]);

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Cluster {
    pub id: ClusterId,
    pub name: String,
    #[sqlx(json)]
    pub labels: Labels,
}

/// The last time that a cluster's shim was connected.
#[derive(Debug)]
pub struct Contact {
    pub time: Timestamp,
    pub shim_version: String,
    pub revision: i64,
}

#[derive(Clone, Debug)]
pub enum Holder {
    Admin { name: String },
    Cluster(ClusterId),
}

#[derive(sqlx::FromRow)]
struct ContactRow {
    #[sqlx(flatten)]
    cluster: Cluster,
    last_seen: Option<SqlTime>,
    shim_version: String,
    revision: i64,
}

impl Store {
    /// Returns false, and changes nothing, if the name is taken.
    pub async fn add_cluster(&self, name: &str, labels: &Labels, token: TokenHash) -> Result<bool> {
        let mut transaction = self.pool.begin().await?;
        let query = sqlx::query(
            "WITH added AS (INSERT INTO clusters (name, labels) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING id)
             INSERT INTO tokens (hash, name, role, cluster_id) SELECT $3, $1, 'cluster', id FROM added",
        );
        if query.bind(name).bind(Json(labels)).bind(token).execute(&mut *transaction).await?.rows_affected()
            == 0
        {
            return Ok(false);
        }
        fleet::announce(&mut transaction).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub async fn add_admin_token(&self, name: &str, token: TokenHash) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        let query = sqlx::query("INSERT INTO tokens (hash, name, role) VALUES ($1, $2, 'admin')");
        query.bind(token).bind(name).execute(&mut *transaction).await?;
        fleet::announce(&mut transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn record_contact(&self, cluster: ClusterId, shim_version: &str, revision: i64) -> Result<()> {
        let query = sqlx::query(
            "UPDATE clusters SET last_seen = now(), shim_version = $2, revision = $3 WHERE id = $1",
        );
        query.bind(cluster).bind(shim_version).bind(revision).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn contacts(&self) -> Result<Vec<(Cluster, Option<Contact>)>> {
        let query = sqlx::query_as(
            "SELECT id, name, labels, last_seen, shim_version, revision FROM clusters ORDER BY name",
        );
        let split = |ContactRow { cluster, last_seen, shim_version, revision }| {
            (cluster, last_seen.map(|time| Contact { time: time.into(), shim_version, revision }))
        };
        Ok(query.fetch_all(&self.pool).await?.into_iter().map(split).collect())
    }
}

pub(crate) async fn all(connection: &mut PgConnection) -> Result<Vec<Cluster>> {
    Ok(sqlx::query_as("SELECT id, name, labels FROM clusters").fetch_all(connection).await?)
}

pub(crate) async fn tokens(connection: &mut PgConnection) -> Result<Vec<(TokenHash, Holder)>> {
    let rows: Vec<(TokenHash, String, String, Option<ClusterId>)> =
        sqlx::query_as("SELECT hash, name, role, cluster_id FROM tokens").fetch_all(connection).await?;
    // A role that a newer replica added grants nothing here.
    let holder = |(hash, name, role, cluster): (_, _, String, _)| match (role.as_str(), cluster) {
        ("admin", None) => Some((hash, Holder::Admin { name })),
        ("cluster", Some(cluster)) => Some((hash, Holder::Cluster(cluster))),
        _ => None,
    };
    Ok(rows.into_iter().filter_map(holder).collect())
}
