//! Who is signed in to the web page.

use jiff::Timestamp;

use crate::time::SqlTime;
use crate::{Result, Store, TokenHash};

pub struct Session {
    /// This is the hash of its cookie.
    pub hash: TokenHash,
    pub basis: SessionBasis,
    pub expires: Timestamp,
}

/// What its holder signed in with. What they may do is worked out from this at each request.
pub enum SessionBasis {
    Token(TokenHash),
    /// The claims are JSON.
    IdToken {
        provider: String,
        claims: String,
    },
}

impl Store {
    /// Returns false, and stores nothing, if there has been a session with this nonce.
    pub async fn add_session(&self, session: &Session, nonce: Option<&str>) -> Result<bool> {
        let (token, provider, claims) = match &session.basis {
            SessionBasis::Token(token) => (Some(*token), None, None),
            SessionBasis::IdToken { provider, claims } => (None, Some(provider), Some(claims)),
        };
        let query = sqlx::query!(
            "INSERT INTO sessions (hash, token, provider, claims, nonce, expires) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT DO NOTHING",
            session.hash as TokenHash,
            token as Option<TokenHash>,
            provider,
            claims,
            nonce,
            SqlTime(session.expires) as _,
        );
        Ok(query.execute(&self.pool).await?.rows_affected() > 0)
    }

    /// Lists the sessions that have neither ended nor expired. With `only`, there is at most that one.
    pub async fn sessions(&self, only: Option<TokenHash>) -> Result<Vec<Session>> {
        let query = sqlx::query!(
            r#"SELECT hash AS "hash: TokenHash", token AS "token: TokenHash", provider, claims, expires AS "expires: SqlTime"
               FROM sessions WHERE ($1::bytea IS NULL OR hash = $1) AND NOT is_ended AND expires > $2"#,
            only as Option<TokenHash>,
            SqlTime(Timestamp::now()) as _,
        );
        let query = query.map(|row| Session {
            hash: row.hash,
            expires: row.expires.into(),
            basis: match row.token {
                Some(token) => SessionBasis::Token(token),
                None => SessionBasis::IdToken {
                    provider: row.provider.unwrap_or_default(),
                    claims: row.claims.unwrap_or_default(),
                },
            },
        });
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn end_session(&self, hash: TokenHash) -> Result<()> {
        let query = sqlx::query!(
            "UPDATE sessions SET is_ended = true, claims = NULL WHERE hash = $1",
            hash as TokenHash,
        );
        query.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn prune_sessions(&self) -> Result<()> {
        let query = sqlx::query!("DELETE FROM sessions WHERE expires < now() - interval '1 hour'");
        query.execute(&self.pool).await?;
        Ok(())
    }
}
