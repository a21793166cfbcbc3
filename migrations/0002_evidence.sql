-- What verifying one digest for one authority found. A row with no evidence is only a lease.
CREATE TABLE evidence (
    repository text NOT NULL,
    digest text NOT NULL,
    fingerprint bytea NOT NULL,
    -- Not jsonb, which refuses some strings that a certificate can hold.
    evidence json,
    passes boolean,
    verified_at timestamptz,
    -- Until then one replica is verifying, and the others wait for it.
    leased_until timestamptz,
    PRIMARY KEY (repository, digest, fingerprint)
);
