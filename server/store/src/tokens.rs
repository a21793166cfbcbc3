//! Tokens and their roles.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use sqlx::PgConnection;

use crate::time::SqlTime;
use crate::{AuditedChange, Author, ClusterId, Result, Store};

/// A viewer with teams is stored under this role.
const TEAM_VIEWER: &str = "team-viewer";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::Type)]
#[sqlx(transparent, no_pg_array)]
pub struct TokenHash(pub [u8; 32]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Admin,
    /// Reads the whole fleet and makes dry runs.
    Planner,
    Viewer,
    /// Adds clusters, and nothing else.
    Enrol,
    Cluster(ClusterId),
}

#[derive(Clone, Debug)]
pub struct Token {
    pub hash: TokenHash,
    /// A cluster's token is named `cluster/NAME`.
    pub name: String,
    pub role: Role,
    /// A viewer with teams sees only those.
    pub teams: BTreeSet<String>,
    pub expires: Option<Timestamp>,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Planner => "planner",
            Self::Viewer => "viewer",
            Self::Enrol => "enrol",
            Self::Cluster(_) => "cluster",
        }
    }

    /// Any role but a cluster's.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Admin, Self::Planner, Self::Viewer, Self::Enrol].into_iter().find(|role| role.as_str() == name)
    }

    pub fn cluster(self) -> Option<ClusterId> {
        if let Self::Cluster(id) = self { Some(id) } else { None }
    }
}

impl Store {
    /// With `overlap`, the other tokens of that name last only so much longer.
    pub async fn add_token(
        &self,
        token: &Token,
        overlap: Option<Duration>,
        change: AuditedChange<'_>,
    ) -> Result<()> {
        let teams: Vec<String> = token.teams.iter().cloned().collect();
        let query = sqlx::query!(
            "WITH ending AS (
                 UPDATE tokens SET expires = least(expires, now() + make_interval(secs => $6)) WHERE name = $2 AND $6::float8 IS NOT NULL
             )
             INSERT INTO tokens (hash, name, role, cluster_id, expires, teams) VALUES ($1, $2, $3, $4, $5, $7)",
            token.hash as TokenHash,
            token.name,
            if token.teams.is_empty() { token.role.as_str() } else { TEAM_VIEWER },
            token.role.cluster().map(|cluster| cluster.0),
            token.expires.map(SqlTime) as _,
            overlap.map(|time| time.as_secs_f64()),
            &teams,
        );
        self.audited_change(query, change).await
    }

    /// Does nothing if the fleet has, or has had, an admin token. So one that was rotated out does not come back.
    pub async fn add_first_admin(&self, hash: TokenHash) -> Result<()> {
        let query = sqlx::query!(
            "INSERT INTO tokens (hash, name, role) SELECT $1, 'admin', 'admin'
             WHERE NOT EXISTS (SELECT FROM tokens WHERE role = 'admin') ON CONFLICT DO NOTHING",
            hash as TokenHash,
        );
        self.audited_change(
            query,
            AuditedChange { author: &Author::service(), action: "token add", subject: "admin" },
        )
        .await
    }

    /// Makes this the only token named `admin`. Both happen at once, so the fleet is never without an admin
    /// token, and [`Store::add_first_admin`] cannot bring the old one back.
    pub async fn replace_admin(&self, hash: TokenHash, author: &Author) -> Result<()> {
        let query = sqlx::query!(
            "WITH ended AS (DELETE FROM tokens WHERE name = 'admin')
             INSERT INTO tokens (hash, name, role) VALUES ($1, 'admin', 'admin')",
            hash as TokenHash,
        );
        self.audited_change(query, AuditedChange { author, action: "token reset", subject: "admin" }).await
    }

    pub async fn revoke_tokens(&self, name: &str, author: &Author) -> Result<()> {
        let query = sqlx::query!("DELETE FROM tokens WHERE name = $1", name);
        self.audited_change(query, AuditedChange { author, action: "token revoke", subject: name }).await
    }
}

pub(crate) async fn all(connection: &mut PgConnection) -> Result<Vec<Token>> {
    let query = sqlx::query!(
        r#"SELECT hash AS "hash: TokenHash", name, role, teams, cluster_id AS "cluster_id?: ClusterId",
                  expires AS "expires?: SqlTime"
           FROM tokens WHERE expires IS NULL OR expires > now()"#,
    );
    let rows = query.fetch_all(connection).await?;
    // A role that a newer replica added grants nothing here.
    let tokens = rows.into_iter().filter_map(|row| {
        let role = if row.role == TEAM_VIEWER { Some(Role::Viewer) } else { Role::named(&row.role) };
        Some(Token {
            hash: row.hash,
            name: row.name,
            role: row.cluster_id.map(Role::Cluster).or(role)?,
            teams: BTreeSet::from_iter(row.teams),
            expires: row.expires.map(Into::into),
        })
    });
    Ok(tokens.collect())
}
