ALTER TABLE tokens
    ADD COLUMN expires timestamptz,
    DROP CONSTRAINT tokens_role_check,
    ADD CHECK (role IN ('admin', 'viewer', 'enrol', 'cluster'));

ALTER TABLE clusters
    -- The uid of its kube-system namespace, from the first shim that connects.
    ADD COLUMN uid text,
    -- The name of the token that added it.
    ADD COLUMN added_by text NOT NULL DEFAULT '',
    ADD COLUMN events_dropped bigint NOT NULL DEFAULT 0;

-- The revision that each shim has said it has.
CREATE TABLE shims (
    cluster_id bigint NOT NULL REFERENCES clusters ON DELETE CASCADE,
    name text NOT NULL,
    revision bigint NOT NULL,
    last_seen timestamptz NOT NULL,
    PRIMARY KEY (cluster_id, name)
);

-- What it runs, each with its verdict: a countersign.v1.GetPassesResponse.
ALTER TABLE workloads ADD COLUMN running bytea NOT NULL DEFAULT '';
