//! Looks through the inventory for what an Exception names.

use countersign_decision::ExceptionScope;

use crate::{ClusterId, Result, Store, StoredWorkload, WorkloadKey};

/// The workloads that have one of the names, and all that are in one of the namespaces.
#[derive(Default)]
pub struct WorkloadSearch {
    pub clusters: Vec<ClusterId>,
    pub names: Vec<String>,
    /// Names, in which `*` stands for anything.
    pub namespaces: Vec<String>,
}

pub struct FoundWorkload {
    pub id: i64,
    pub cluster_id: ClusterId,
    pub key: WorkloadKey,
    /// None for an object that only CEL policies judge.
    pub body: Option<Vec<u8>>,
    pub team: String,
    /// What its last scan went by.
    pub basis: Option<Vec<u8>>,
}

impl FoundWorkload {
    /// None for an object that only CEL policies judge.
    pub fn into_stored(self) -> Option<StoredWorkload> {
        Some(StoredWorkload { id: self.id, cluster_id: self.cluster_id, body: self.body? })
    }
}

impl WorkloadSearch {
    pub fn finds_nothing(&self) -> bool {
        self.names.is_empty() && self.namespaces.is_empty()
    }

    /// Also finds at least the workloads that an exception with this scope covers.
    pub fn add(&mut self, scope: &ExceptionScope) {
        match &scope.workload {
            Some(workload) => self.names.push(workload.name.replace('\0', "")),
            None if scope.namespaces.is_empty() => self.namespaces.push("*".to_owned()),
            None => self.namespaces.extend(scope.namespaces.iter().cloned()),
        }
    }
}

impl Store {
    /// A page of what the search finds, in order of `id`.
    pub async fn search_workloads(
        &self,
        search: &WorkloadSearch,
        after: i64,
        limit: u32,
    ) -> Result<Vec<FoundWorkload>> {
        let patterns: Vec<String> = search.namespaces.iter().map(|name| name.replace('*', "%")).collect();
        let query = sqlx::query!(
            r#"SELECT id, cluster_id AS "cluster_id: ClusterId", namespace, kind, name, body, team, basis FROM workloads
               WHERE id > $4 AND cluster_id = ANY($1) AND (name IN (SELECT unnest($2::text[])) OR namespace LIKE ANY($3))
               ORDER BY id LIMIT $5"#,
            &search.clusters as &[ClusterId],
            &search.names,
            &patterns,
            after,
            i64::from(limit),
        );
        let query = query.map(|row| FoundWorkload {
            id: row.id,
            cluster_id: row.cluster_id,
            key: WorkloadKey { namespace: row.namespace, kind: row.kind, name: row.name },
            body: row.body,
            team: row.team,
            basis: row.basis,
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// The clusters that have sent all their workloads at least once.
    pub async fn clusters_with_inventory(&self) -> Result<Vec<ClusterId>> {
        let query = sqlx::query_scalar!(
            r#"SELECT cluster_id AS "cluster_id: ClusterId" FROM inventories WHERE whole_at IS NOT NULL"#,
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// The clusters that have stopped sending their workloads, or never began.
    pub async fn stale_clusters(&self) -> Result<Vec<ClusterId>> {
        let query =
            sqlx::query_scalar!(r#"SELECT id AS "id!: ClusterId" FROM cluster_staleness WHERE stale"#);
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// The kinds of which a scan has found an object that has no namespace.
    pub async fn cluster_scoped_kinds(&self) -> Result<Vec<String>> {
        let query = sqlx::query_scalar!(
            "SELECT DISTINCT kind FROM workloads WHERE namespace = '' AND cluster_id = ANY(ARRAY(SELECT id FROM clusters))",
        );
        Ok(query.fetch_all(&self.pool).await?)
    }
}
