-- Who applied a document with `--owner`; '(promote)' for what `promote` and `demote` made.
ALTER TABLE documents ADD COLUMN owner text NOT NULL DEFAULT '';
-- The command that made the revision.
ALTER TABLE revisions ADD COLUMN action text NOT NULL DEFAULT 'apply';
-- Here, and not only in a flag, because the views need it.
ALTER TABLE fleet ADD COLUMN stale_after interval NOT NULL DEFAULT '5 minutes';

-- How far each cluster's shim has come in reporting its workloads.
CREATE TABLE inventories (
    cluster_id bigint PRIMARY KEY REFERENCES clusters ON DELETE CASCADE,
    -- A shim starts a new epoch when it sends everything again, and numbers its reports within it.
    epoch text NOT NULL,
    sequence bigint NOT NULL,
    -- When the inventory was last known to be whole.
    whole_at timestamptz,
    whole_epoch text,
    -- Changes with the cluster's findings, so that the shim knows when to fetch them.
    findings_version uuid NOT NULL DEFAULT gen_random_uuid()
);

CREATE TABLE workloads (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cluster_id bigint NOT NULL REFERENCES clusters ON DELETE CASCADE,
    namespace text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    api_version text NOT NULL,
    uid text NOT NULL,
    team text NOT NULL,
    -- A countersign.v1.InventoryItem.
    body bytea NOT NULL,
    epoch text NOT NULL,
    -- Raised by whatever makes a scan in progress out of date.
    version bigint NOT NULL DEFAULT 0,
    -- The revision that it was last judged by; -1 until then.
    revision bigint NOT NULL DEFAULT -1,
    due timestamptz NOT NULL DEFAULT now(),
    leased_until timestamptz NOT NULL DEFAULT '-infinity',
    -- Scans in a row that did not pass.
    attempts integer NOT NULL DEFAULT 0,
    -- Set by `rescan`: evidence from before then will not do.
    rescan_at timestamptz,
    -- What the last scan judged, and a hash of what it found.
    repositories text[] NOT NULL DEFAULT '{}',
    digests text[] NOT NULL DEFAULT '{}',
    outcome bytea NOT NULL DEFAULT '',
    UNIQUE (cluster_id, namespace, kind, name)
);
CREATE INDEX workloads_by_due ON workloads (due);
CREATE INDEX workloads_by_revision ON workloads (revision);
CREATE INDEX workloads_by_digest ON workloads USING gin (digests);

-- Where several hold for one workload, the last one counts.
CREATE TYPE state AS ENUM ('uncovered', 'passing', 'excepted', 'unknown', 'failing');

-- One row for each policy that covers a workload.
CREATE TABLE results (
    workload_id bigint NOT NULL REFERENCES workloads ON DELETE CASCADE,
    policy text NOT NULL,
    mode text NOT NULL,
    state state NOT NULL,
    -- When it was first seen to fail, or lost its exception. A fault in between does not reset it.
    since timestamptz,
    -- [{image, container, reason, message, state, exception}]
    findings jsonb NOT NULL,
    PRIMARY KEY (workload_id, policy)
);

ALTER TABLE events
    ADD COLUMN workload_kind text NOT NULL DEFAULT '',
    ADD COLUMN workload_name text NOT NULL DEFAULT '',
    ADD COLUMN team text NOT NULL DEFAULT 'unowned';

-- Events counted by day. These rows outlive the events.
CREATE TABLE event_days (
    day date NOT NULL,
    cluster_id bigint NOT NULL REFERENCES clusters ON DELETE CASCADE,
    -- '*' counts each event once, whatever its policies.
    policy text NOT NULL,
    result text NOT NULL,
    exception text NOT NULL,
    -- NAMESPACE/KIND/NAME of the top owner.
    workload text NOT NULL,
    events bigint NOT NULL,
    last_time timestamptz NOT NULL,
    PRIMARY KEY (day, cluster_id, policy, result, exception, workload)
);

-- `reporting.adoption` as it last stood on each day.
CREATE TABLE adoption_days (
    day date NOT NULL,
    dimension text NOT NULL,
    name text NOT NULL,
    total bigint NOT NULL,
    passing bigint NOT NULL,
    failing bigint NOT NULL,
    excepted bigint NOT NULL,
    uncovered bigint NOT NULL,
    unknown bigint NOT NULL,
    PRIMARY KEY (dimension, name, day)
);

CREATE INDEX documents_by_since ON documents (since);
CREATE INDEX documents_by_until ON documents (until);
