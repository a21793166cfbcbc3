//! The parts that benchmarks stand on, all on loopback.

pub mod catalog;
pub mod empty_webhooks;
pub mod relay;
pub mod site;
pub mod usage;

use std::collections::HashMap;
use std::net::SocketAddr;

use anyhow::Context as _;
use countersign_client::{Access, ClientCertificate};
use countersign_testbed::{Postgres, Service};
use serde_json::{Value, json};
use sqlx::PgPool;

use catalog::Catalog;

use crate::load::block_on;
use crate::simulated::made_up::{Inventory, POLICY};
use crate::simulated::{self, Admin, Fleet};

/// As for a small production server. Commits are flushed to disk.
const POSTGRES_SETTINGS: [&str; 5] = [
    "shared_buffers=4GB",
    "work_mem=32MB",
    "max_wal_size=8GB",
    "random_page_cost=1.1",
    "shared_preload_libraries=pg_stat_statements",
];
/// One cluster stands for many, and the registry is ours to overload.
const NO_RATE_LIMITS: [&str; 2] = ["--cluster-rate=100000000", "--scan-rate=1000000"];
pub const USUAL_POLICIES: usize = 100;

pub struct Lab {
    pub catalog: Catalog,
    pub postgres: Postgres,
}

/// Replicas of the service, on a database of their own.
pub struct Central {
    pub replicas: Vec<Service>,
    pub admin: Admin,
    pub database: PgPool,
    pub database_url: String,
}

impl Lab {
    pub fn start(images: usize) -> anyhow::Result<Self> {
        Ok(Self { catalog: Catalog::start(images)?, postgres: Postgres::start_with(&POSTGRES_SETTINGS)? })
    }

    /// One replica, with the usual policies in `mode`.
    pub fn central(&self, mode: &str) -> anyhow::Result<Central> {
        let central = self.bare_central(1, &[])?;
        central.apply(&self.policies(USUAL_POLICIES, mode)).map(|()| central)
    }

    /// With no policy. `options` are flags of `serve`.
    pub fn bare_central(&self, replicas: usize, options: &[&str]) -> anyhow::Result<Central> {
        let database_url = self.postgres.new_database()?;
        let usual = [format!("--database-url={database_url}"), insecure(self.catalog.address)];
        let options = [&usual.each_ref().map(String::as_str)[..], &NO_RATE_LIMITS, options].concat();
        let replicas =
            (0..replicas).map(|_| Service::start(&options, None)).collect::<Result<Vec<_>, _>>()?;
        let access = Access::read(&replicas.first().context("there is no replica")?.admin_file())?;
        let database = block_on(async { Ok(PgPool::connect(&database_url).await?) })?;
        Ok(Central {
            admin: Admin::new(access, ClientCertificate::default())?,
            replicas,
            database,
            database_url,
        })
    }

    /// One for every image on loopback, and the others for paths beside the catalog's on the same registry.
    pub fn policies(&self, count: usize, mode: &str) -> Vec<Value> {
        let Catalog { address, public_key, .. } = &self.catalog;
        let other = |number| {
            policy(&format!("team-{number}"), mode, &format!("{address}/fleet/team-{number}/**"), public_key)
        };
        (1..count).map(other).chain([policy(POLICY, mode, "127.0.0.1:*/**", public_key)]).collect()
    }
}

impl Central {
    pub fn service(&self) -> anyhow::Result<&Service> {
        self.replicas.first().context("there is no replica")
    }

    pub fn apply(&self, documents: &[Value]) -> anyhow::Result<()> {
        self.service()?.cli(&["apply", "--force", "-f", "-"], &json!(documents).to_string())?.ok().map(drop)
    }

    /// Makes a revision that changes no verdict, and has every workload judged again.
    pub fn revise(&self) -> anyhow::Result<()> {
        let unused = format!("unused-{}", rand::random::<u32>());
        self.apply(&[settings(json!({"excludeNamespaces": [unused]}))])?;
        self.service()?.cli(&["rescan"], "")?.ok().map(drop)
    }

    /// Shims that know every replica's address.
    pub fn join(&self, shims: usize) -> anyhow::Result<Fleet> {
        Fleet::join(&self.admin, "cluster", shims, |_| Some(self.addresses()))
    }

    /// Every replica's, as a join file lists them.
    pub fn addresses(&self) -> String {
        Vec::from_iter(self.replicas.iter().map(|replica| url(replica.address))).join(",")
    }

    /// Shims whose workloads are reported and scanned.
    pub fn populate(&self, shims: usize, inventory: Inventory<'_>) -> anyhow::Result<Fleet> {
        let fleet = self.join(shims)?;
        fleet.report_workloads(inventory)?;
        self.await_scan().map(|()| fleet)
    }

    /// Until every workload has been judged by the current revision.
    pub fn await_scan(&self) -> anyhow::Result<()> {
        let behind = "SELECT (SELECT count(*) FROM workloads WHERE revision < 0)
                           + (SELECT count(*) FROM workloads WHERE is_behind AND revision >= 0)
                           + (SELECT count(*) FROM unplanned_clusters)";
        simulated::await_scan(|| Ok(self.count(behind)?.try_into()?))
    }

    pub fn count(&self, sql: &'static str) -> anyhow::Result<u64> {
        block_on(async { Ok(sqlx::query_scalar::<_, i64>(sql).fetch_one(&self.database).await?.try_into()?) })
    }

    /// How often each statement has run in this database.
    pub fn statements(&self) -> anyhow::Result<HashMap<String, i64>> {
        self.execute("CREATE EXTENSION IF NOT EXISTS pg_stat_statements")?;
        let sql =
            "SELECT query, sum(calls)::bigint FROM pg_stat_statements JOIN pg_database d ON d.oid = dbid
                   WHERE datname = current_database() AND query NOT LIKE '%pg_stat_statements%' GROUP BY 1";
        block_on(async { Ok(sqlx::query_as(sql).fetch_all(&self.database).await?.into_iter().collect()) })
    }

    pub fn execute(&self, sql: &'static str) -> anyhow::Result<()> {
        block_on(async { Ok(sqlx::raw_sql(sql).execute(&self.database).await.map(drop)?) })
    }

    /// Summed over the replicas. `name` is without `countersign_`.
    pub fn metric(&self, name: &str) -> anyhow::Result<u64> {
        self.replicas.iter().map(|replica| replica.metric(&format!("countersign_{name}"), &[])).sum()
    }
}

pub fn url(address: SocketAddr) -> String {
    format!("https://{address}")
}

pub fn insecure(registry: SocketAddr) -> String {
    format!("--insecure-registry={registry}")
}

pub fn policy(name: &str, mode: &str, glob: &str, public_key: &str) -> Value {
    json!({
        "apiVersion": "policy.sigstore.dev/v1beta1", "kind": "ClusterImagePolicy", "metadata": {"name": name},
        "spec": {"mode": mode, "images": [{"glob": glob}], "authorities": [{"key": {"data": public_key}}]},
    })
}

/// It covers every image, so the scan writes a result for every workload.
pub fn one_more_policy() -> Value {
    json!({
        "apiVersion": "policy.sigstore.dev/v1beta1", "kind": "ClusterImagePolicy", "metadata": {"name": format!("more-{}", rand::random::<u32>())},
        "spec": {"mode": "warn", "images": [{"glob": "**"}], "authorities": [{"static": {"action": "pass"}}]},
    })
}

pub fn settings(spec: Value) -> Value {
    json!({"apiVersion": "countersign.dev/v1", "kind": "ClusterSettings", "metadata": {"name": "default"}, "spec": spec})
}
