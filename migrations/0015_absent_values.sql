-- What a row does not have is NULL, and no made-up value.

-- Every lock is taken before the work, and a view's before its tables', as readers take them.
ALTER VIEW reporting.findings RESET (security_barrier);
ALTER VIEW reporting.results RESET (security_barrier);
ALTER VIEW reporting.workloads RESET (security_barrier);
LOCK TABLE workloads, results;

-- An object that only CEL policies judge is in no inventory, and in no queue of the image scan.
ALTER TABLE workloads
    ALTER body DROP NOT NULL,
    ALTER epoch DROP NOT NULL,
    ALTER revision DROP NOT NULL,
    ALTER due DROP NOT NULL;
UPDATE workloads SET body = NULL, epoch = NULL, revision = NULL, due = NULL WHERE body = '';
ALTER TABLE workloads
    ADD CONSTRAINT is_reported_or_not CHECK (body <> '' AND num_nulls(body, epoch, revision, due) IN (0, 4));

-- A revoked digest and a name that cannot be read are findings of no policy.
ALTER TABLE results DROP CONSTRAINT results_pkey;
ALTER TABLE results ALTER policy DROP NOT NULL;
UPDATE results SET policy = NULL WHERE policy = '';
ALTER TABLE results
    ADD CONSTRAINT one_for_each_policy UNIQUE NULLS NOT DISTINCT (workload_id, policy),
    ADD CONSTRAINT policy_has_a_name CHECK (policy <> ''),
    REPLICA IDENTITY FULL;

CREATE OR REPLACE VIEW reporting.workloads AS
SELECT c.name AS cluster, w.namespace, w.kind, w.name, w.team, s.stale,
       CASE WHEN w.worst = 'failing' THEN 'failing'
            WHEN s.stale OR w.revision < 0 THEN 'unknown'
            ELSE w.worst::text END AS state,
       -- The planner cannot know the fleet's revision. A lower bound tells it that few workloads are behind.
       w.due IS NOT NULL
           AND ((w.revision >= -1 AND w.revision < (SELECT revision FROM fleet)) OR w.due <= now()) AS awaits_scan
FROM workloads w
JOIN clusters c ON c.id = w.cluster_id
JOIN reporting.clusters s ON s.cluster = c.name;

-- The views go on showing no policy as an empty name.
CREATE OR REPLACE VIEW reporting.results AS
SELECT c.name AS cluster, w.namespace, w.kind, w.name, w.team, s.stale, coalesce(r.policy, '') AS policy,
       mode_in_force(r.mode, r.policy, n.statuses) AS mode,
       CASE WHEN s.stale AND r.state <> 'failing' THEN 'unknown' ELSE r.state::text END AS state
FROM results r
JOIN workloads w ON w.id = r.workload_id
JOIN clusters c ON c.id = w.cluster_id
JOIN reporting.clusters s ON s.cluster = c.name
LEFT JOIN native_statuses n ON n.cluster_id = c.id;

CREATE OR REPLACE VIEW reporting.findings AS
SELECT c.name AS cluster, w.namespace, w.kind, w.name, w.team, coalesce(r.policy, '') AS policy,
       mode_in_force(r.mode, r.policy, n.statuses) AS mode,
       f.container, f.image, f.reason, f.message, f.state, f.exception, r.since, w.api_version, w.uid
FROM results r
JOIN workloads w ON w.id = r.workload_id
JOIN clusters c ON c.id = w.cluster_id
LEFT JOIN native_statuses n ON n.cluster_id = c.id,
jsonb_to_recordset(r.findings) f(container text, image text, reason text, message text, state text, exception text)
WHERE r.state <> 'passing';
