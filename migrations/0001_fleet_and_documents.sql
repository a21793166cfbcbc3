-- One row. Replicas poll it to learn that their copy of the fleet is out of date, and writers lock
-- it, so that revisions are numbered in the order in which they commit.
CREATE TABLE fleet (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    revision bigint NOT NULL DEFAULT 0,
    -- Changes with any document, cluster or token. Random, so that a restored database that
    -- counts through the same numbers again is still seen to differ.
    stamp uuid NOT NULL DEFAULT gen_random_uuid(),
    -- The CA that signs every replica's certificate.
    ca_certificate text,
    ca_key text
);
INSERT INTO fleet DEFAULT VALUES;

CREATE TABLE revisions (
    number bigint PRIMARY KEY,
    made_at timestamptz NOT NULL DEFAULT now(),
    author text NOT NULL
);

-- One row for each version of a document. It holds from `since` up to, but not in, `until`.
CREATE TABLE documents (
    kind text NOT NULL,
    namespace text NOT NULL,
    name text NOT NULL,
    since bigint NOT NULL REFERENCES revisions,
    until bigint REFERENCES revisions,
    -- Not jsonb, which refuses some strings that JSON allows.
    body json NOT NULL,
    PRIMARY KEY (kind, namespace, name, since)
);
CREATE UNIQUE INDEX documents_current ON documents (kind, namespace, name) WHERE until IS NULL;

CREATE TABLE clusters (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    labels jsonb NOT NULL,
    added_at timestamptz NOT NULL DEFAULT now(),
    last_seen timestamptz,
    shim_version text NOT NULL DEFAULT '',
    revision bigint NOT NULL DEFAULT 0
);

CREATE TABLE tokens (
    -- SHA-256. Tokens are 256 random bits, so a slow hash would add nothing.
    hash bytea PRIMARY KEY,
    name text NOT NULL,
    role text NOT NULL CHECK (role IN ('admin', 'cluster')),
    cluster_id bigint REFERENCES clusters ON DELETE CASCADE,
    made_at timestamptz NOT NULL DEFAULT now(),
    CHECK ((role = 'cluster') = (cluster_id IS NOT NULL))
);
