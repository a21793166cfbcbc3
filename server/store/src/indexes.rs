//! What each index lists, so that the fleet reads it once.

use std::time::Duration;

use countersign_workload::{Digest, Repository};

use crate::{Result, Store};

impl Store {
    /// None if the image has not been read.
    pub async fn index_members(&self, digest: &Digest) -> Result<Option<Vec<Digest>>> {
        let query =
            sqlx::query_scalar!("SELECT members FROM index_members WHERE digest = $1", digest.to_string());
        let members = query.fetch_optional(&self.pool).await?;
        Ok(members.and_then(|members| members.iter().map(|member| member.parse().ok()).collect()))
    }

    pub async fn save_index_members(&self, digest: &Digest, members: &[Digest]) -> Result<()> {
        let query = sqlx::query!(
            "INSERT INTO index_members (digest, members) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            digest.to_string(),
            &texts(members),
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// The images that have evidence and have not been read. The order is random, so that replicas share the work.
    pub async fn unread_images(&self) -> Result<Vec<(Repository, Digest)>> {
        let query = sqlx::query!(
            "SELECT repository, digest FROM evidence e
             WHERE verified_at IS NOT NULL AND NOT EXISTS (SELECT FROM index_members WHERE digest = e.digest)
             GROUP BY 1, 2 ORDER BY random()",
        );
        let rows = query.fetch_all(&self.pool).await?;
        Ok(rows.iter().filter_map(|row| row.repository.parse().ok().zip(row.digest.parse().ok())).collect())
    }

    /// Pairs of one of `members` and an index that lists it. Those that were read first come first.
    pub async fn indexes_listing(&self, members: &[Digest], limit: u32) -> Result<Vec<(Digest, Digest)>> {
        let query = sqlx::query!(
            r#"SELECT member AS "member!", digest FROM index_members, unnest(members) member
               WHERE members && $1 AND member = ANY ($1) ORDER BY read_at, digest, member LIMIT $2"#,
            &texts(members),
            i64::from(limit),
        );
        let rows = query.fetch_all(&self.pool).await?;
        Ok(rows.iter().filter_map(|row| row.member.parse().ok().zip(row.digest.parse().ok())).collect())
    }

    /// An index that lists `member` and has been verified in this repository. One that passed comes first.
    pub async fn verified_index_listing(
        &self,
        repository: &Repository,
        member: &Digest,
    ) -> Result<Option<Digest>> {
        let query = sqlx::query_scalar!(
            "SELECT digest FROM index_members JOIN evidence USING (digest)
             WHERE members && ARRAY[$2] AND repository = $1 AND verified_at IS NOT NULL
             ORDER BY passes DESC, read_at LIMIT 1",
            repository.to_string(),
            member.to_string(),
        );
        Ok(query.fetch_optional(&self.pool).await?.and_then(|digest| digest.parse().ok()))
    }

    /// Keeps the indexes that list one of `revoked`, however old they are.
    pub async fn prune_index_members(&self, older_than: Duration, revoked: &[Digest]) -> Result<()> {
        let query = sqlx::query!(
            "DELETE FROM index_members WHERE read_at < now() - make_interval(secs => $1) AND NOT members && $2",
            older_than.as_secs_f64(),
            &texts(revoked),
        );
        query.execute(&self.pool).await?;
        Ok(())
    }
}

fn texts(digests: &[Digest]) -> Vec<String> {
    digests.iter().map(ToString::to_string).collect()
}
