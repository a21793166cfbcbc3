-- The last good copy of what policies need from outside: KMS keys, trusted roots and remote rules.
CREATE TABLE materials (
    -- The fingerprint of where it comes from.
    source bytea PRIMARY KEY,
    content bytea NOT NULL,
    -- The TUF metadata last seen, so that a mirror cannot go back to an older version.
    memory text NOT NULL,
    fetched_at timestamptz NOT NULL DEFAULT now()
);
