-- Images are judged once for all the workloads that share them, and a change has only those workloads
-- scanned that it touches.

-- Every lock is taken before the work, and a view's before its tables', as readers take them.
ALTER VIEW reporting.readiness RESET (security_barrier);
ALTER VIEW reporting.findings RESET (security_barrier);
ALTER VIEW reporting.workloads RESET (security_barrier);
LOCK TABLE workloads, results;

CREATE TABLE images (
    repository text NOT NULL,
    digest text NOT NULL,
    PRIMARY KEY (repository, digest)
);

-- What the scan made of one image in one context. A result that turns out otherwise gets a new row,
-- so the workloads that point to the old one are those that have not heard of it.
CREATE TABLE image_results (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- A hash of the reference as it is written, and of all else that the result depends on. NULL once it is replaced.
    context bytea UNIQUE,
    -- Both NULL for a tag that was not resolved.
    repository text,
    digest text,
    -- Only the service reads it.
    result bytea NOT NULL,
    -- When judging began.
    checked_at timestamptz NOT NULL,
    -- The last `rescan` for which it was made anew.
    rescan_at timestamptz,
    replaced_at timestamptz,
    -- When it is to be checked again or, once it is replaced, when its workloads are next looked for.
    due timestamptz NOT NULL,
    -- Checks in a row that did not pass.
    attempts integer NOT NULL,
    FOREIGN KEY (repository, digest) REFERENCES images,
    CHECK ((context IS NULL) = (replaced_at IS NOT NULL))
);
CREATE INDEX image_results_by_due ON image_results (due) WHERE context IS NOT NULL;
CREATE INDEX image_results_replaced ON image_results (due) WHERE context IS NULL;
CREATE INDEX image_results_by_image ON image_results (repository, digest);

-- `digests` is left for the replicas of the last release, which alone use it.
ALTER TABLE workloads
    ADD COLUMN image_results bigint[] NOT NULL DEFAULT '{}',
    -- A hash of its images' contexts at its last scan.
    ADD COLUMN basis bytea,
    -- Its results are not those of the documents in force. The last release never judged a restart.
    ADD COLUMN is_behind boolean NOT NULL DEFAULT true,
    -- Its images' results must be no older than this, so that a tag that has just moved is resolved again.
    ADD COLUMN changed_at timestamptz,
    -- As a scan of objects last saw them. NULL where it has no namespace.
    ADD COLUMN namespace_labels jsonb;
CREATE INDEX workloads_by_image_result ON workloads USING gin (image_results);
CREATE INDEX workloads_behind ON workloads (cluster_id) WHERE is_behind AND revision >= 0;

-- The revision and labels up to which each cluster's workloads have been marked as behind.
CREATE TABLE scan_plans (
    cluster_id bigint PRIMARY KEY REFERENCES clusters ON DELETE CASCADE,
    revision bigint NOT NULL,
    labels jsonb NOT NULL,
    -- When the next exception ends, which changes `objects_basis`.
    valid_until timestamptz,
    -- Hashes of what the scan of images depends on, of what the scan of objects does, and of `policy_modes`.
    images_basis text NOT NULL,
    objects_basis text NOT NULL,
    modes_basis text NOT NULL
);

-- A plan's labels have the cluster's name among them.
CREATE VIEW unplanned_clusters AS
SELECT c.id FROM clusters c LEFT JOIN scan_plans p ON p.cluster_id = c.id
WHERE p.revision IS DISTINCT FROM (SELECT revision FROM fleet)
   OR p.labels <> c.labels || jsonb_build_object('countersign.dev/cluster', c.name);

-- Each policy that exists in a cluster.
CREATE TABLE policy_modes (
    cluster_id bigint NOT NULL REFERENCES clusters ON DELETE CASCADE,
    policy text NOT NULL,
    -- off, warn, enforce or mixed, and a hash of the stages that come to that.
    mode text NOT NULL,
    stages text NOT NULL,
    -- A shim that has not reached the revision `since` goes by `earlier_mode`.
    since bigint NOT NULL,
    earlier_mode text NOT NULL,
    is_cel boolean NOT NULL,
    is_native boolean NOT NULL,
    is_scanned boolean NOT NULL,
    PRIMARY KEY (cluster_id, policy)
);

ALTER TABLE object_scans ADD COLUMN basis text, ADD COLUMN scanned_at timestamptz;

-- Changes that are being tried on clusters' objects. The shim may be connected to any replica, so they
-- pass through here. They can hold Secrets, and are unlogged so that those reach no backup or standby.
CREATE UNLOGGED TABLE previews (
    id text PRIMARY KEY DEFAULT gen_random_uuid(),
    documents json NOT NULL,
    -- {cluster's name: its labels after the change}
    clusters jsonb NOT NULL,
    ends_at timestamptz NOT NULL
);
CREATE UNLOGGED TABLE preview_pages (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    preview text NOT NULL REFERENCES previews ON DELETE CASCADE,
    -- Only the service reads it.
    page bytea NOT NULL
);
