//! Requests for a workload's login, which pass between replicas. A login is here only sealed, and briefly.

use std::collections::HashSet;

use crate::batch::Batched;
use crate::{ClusterId, Result, Store, WorkloadKey};

pub struct LoginRequest {
    pub id: i64,
    pub workload: WorkloadKey,
    pub image: String,
    /// The answer is to be sealed to this key.
    pub public_key: Vec<u8>,
}

/// An HPKE message.
pub struct Sealed {
    pub key: Vec<u8>,
    pub logins: Vec<u8>,
}

/// A shim asks whether any login is wanted of its cluster.
pub(crate) struct LoginPoll(ClusterId);

impl Batched for LoginPoll {
    type Answer = bool;

    async fn run(store: &Store, all: Vec<Self>) -> Result<Vec<bool>> {
        let query = sqlx::query_scalar!(
            r#"SELECT DISTINCT cluster_id AS "cluster_id: ClusterId" FROM login_requests WHERE sealed_logins IS NULL"#,
        );
        let wanted: HashSet<ClusterId> = query.fetch_all(&store.pool).await?.into_iter().collect();
        Ok(all.iter().map(|Self(cluster)| wanted.contains(cluster)).collect())
    }
}

impl Store {
    pub async fn has_login_requests(&self, cluster: ClusterId) -> Result<bool> {
        self.batches.login_polls.submit(self, LoginPoll(cluster)).await
    }

    /// Returns the request's id. It also clears away what a replica that died has left.
    pub async fn request_login(
        &self,
        cluster: ClusterId,
        workload: &WorkloadKey,
        image: &str,
        public_key: &[u8],
    ) -> Result<i64> {
        let query = sqlx::query_scalar!(
            "WITH abandoned AS (
                 DELETE FROM login_requests WHERE id = ANY(ARRAY(
                     SELECT id FROM login_requests WHERE asked_at < now() - interval '1 minute' FOR UPDATE SKIP LOCKED
                 ))
             )
             INSERT INTO login_requests (cluster_id, namespace, kind, name, image, public_key)
             VALUES ($1, $2, $3, $4, $5, $6) RETURNING id",
            cluster.0,
            workload.namespace,
            workload.kind,
            workload.name,
            image,
            public_key,
        );
        Ok(query.fetch_one(&self.pool).await?)
    }

    pub async fn open_login_requests(&self, cluster: ClusterId, limit: u32) -> Result<Vec<LoginRequest>> {
        let query = sqlx::query!(
            "SELECT id, namespace, kind, name, image, public_key FROM login_requests
             WHERE cluster_id = $1 AND sealed_logins IS NULL ORDER BY id LIMIT $2",
            cluster.0,
            i64::from(limit),
        );
        let query = query.map(|row| LoginRequest {
            id: row.id,
            workload: WorkloadKey { namespace: row.namespace, kind: row.kind, name: row.name },
            image: row.image,
            public_key: row.public_key,
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn answer_login_request(&self, id: i64, sealed: &Sealed) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE login_requests SET sealed_key = $2, sealed_logins = $3 WHERE id = $1",
            id,
            sealed.key,
            sealed.logins,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Ends the request if it has been answered.
    pub async fn take_login(&self, id: i64) -> Result<Option<Sealed>> {
        let query = sqlx::query_as!(
            Sealed,
            r#"DELETE FROM login_requests WHERE id = $1 AND sealed_logins IS NOT NULL
               RETURNING sealed_key AS "key!", sealed_logins AS "logins!""#,
            id,
        );
        Ok(query.fetch_optional(&self.pool).await?)
    }

    pub async fn withdraw_login_request(&self, id: i64) -> Result<()> {
        sqlx::query!("DELETE FROM login_requests WHERE id = $1", id).execute(&self.pool).await?;
        Ok(())
    }
}
