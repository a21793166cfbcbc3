-- ValidatingAdmissionPolicies are scanned by the shim's listing, not from the inventory. An object
-- that is no workload gets a row in `workloads` with an empty body, which the image scan leaves alone.
ALTER TABLE results ADD COLUMN scan text;

-- Each cluster's last scan of objects.
CREATE TABLE object_scans (
    cluster_id bigint PRIMARY KEY REFERENCES clusters ON DELETE CASCADE,
    revision bigint NOT NULL,
    -- {policy: [problem]}
    problems jsonb NOT NULL
);

-- Changed by `rescan`, which tells the shims to list again.
ALTER TABLE fleet ADD COLUMN rescan uuid NOT NULL DEFAULT gen_random_uuid();

CREATE TABLE native_statuses (
    cluster_id bigint PRIMARY KEY REFERENCES clusters ON DELETE CASCADE,
    -- [{policy, installed, problems}]
    statuses jsonb NOT NULL
);

-- The API servers' counters as last reported, so that each rise is counted once.
CREATE TABLE native_counts (
    cluster_id bigint NOT NULL REFERENCES clusters ON DELETE CASCADE,
    api_server text NOT NULL,
    policy text NOT NULL,
    result text NOT NULL,
    total bigint NOT NULL,
    rise bigint NOT NULL,
    PRIMARY KEY (cluster_id, api_server, policy, result)
);
