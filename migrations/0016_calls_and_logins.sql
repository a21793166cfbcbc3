-- A cluster whose API server cannot call its shim is not shown in a policy's mode.

-- Every lock is taken before the work, and a view's before its tables', as readers take them.
ALTER VIEW reporting.readiness RESET (security_barrier);
ALTER VIEW reporting.findings RESET (security_barrier);
ALTER VIEW reporting.results RESET (security_barrier);

-- Why the shim's last dry run did not reach it, in the API server's words.
ALTER TABLE clusters ADD COLUMN call_failure text;

-- `statuses` is the cluster's entry in `native_statuses`, or NULL where it has none.
CREATE FUNCTION mode_in_force(mode text, policy text, statuses jsonb, call_failure text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN statuses @> jsonb_build_array(jsonb_build_object('policy', policy, 'installed', false)) THEN 'refused'
                WHEN statuses @> jsonb_build_array(jsonb_build_object('policy', policy, 'installed', true)) THEN mode
                WHEN call_failure IS NOT NULL THEN 'unreached'
                ELSE mode END
$$;

CREATE OR REPLACE VIEW reporting.results AS
SELECT c.name AS cluster, w.namespace, w.kind, w.name, w.team, s.stale, coalesce(r.policy, '') AS policy,
       mode_in_force(r.mode, r.policy, n.statuses, c.call_failure) AS mode,
       CASE WHEN s.stale AND r.state <> 'failing' THEN 'unknown' ELSE r.state::text END AS state
FROM results r
JOIN workloads w ON w.id = r.workload_id
JOIN clusters c ON c.id = w.cluster_id
JOIN reporting.clusters s ON s.cluster = c.name
LEFT JOIN native_statuses n ON n.cluster_id = c.id;

CREATE OR REPLACE VIEW reporting.findings AS
SELECT c.name AS cluster, w.namespace, w.kind, w.name, w.team, coalesce(r.policy, '') AS policy,
       mode_in_force(r.mode, r.policy, n.statuses, c.call_failure) AS mode,
       f.container, f.image, f.reason, f.message, f.state, f.exception, r.since, w.api_version, w.uid
FROM results r
JOIN workloads w ON w.id = r.workload_id
JOIN clusters c ON c.id = w.cluster_id
LEFT JOIN native_statuses n ON n.cluster_id = c.id,
jsonb_to_recordset(r.findings) f(container text, image text, reason text, message text, state text, exception text)
WHERE r.state <> 'passing';

CREATE OR REPLACE VIEW reporting.readiness AS
SELECT policy, c.name AS cluster,
       mode_in_force(
           CASE WHEN enforced = total THEN 'enforce' WHEN enforced = 0 THEN 'warn' ELSE 'mixed' END,
           policy,
           n.statuses,
           joined.call_failure
       ) AS mode,
       total,
       CASE WHEN stale THEN 0 ELSE passing END AS passing,
       failing,
       CASE WHEN stale THEN 0 ELSE excepted END AS excepted,
       total - failing - CASE WHEN stale THEN 0 ELSE passing + excepted END AS unknown,
       stale,
       c.id IN (SELECT DISTINCT cluster_id FROM workloads WHERE revision >= -1 AND revision < (SELECT revision FROM fleet)) AS scanning
FROM (
    SELECT cluster_id, name AS policy,
           sum(workloads)::bigint AS total,
           coalesce(sum(workloads) FILTER (WHERE mode = 'enforce'), 0)::bigint AS enforced,
           coalesce(sum(workloads) FILTER (WHERE state = 'passing'), 0)::bigint AS passing,
           coalesce(sum(workloads) FILTER (WHERE state = 'failing'), 0)::bigint AS failing,
           coalesce(sum(workloads) FILTER (WHERE state = 'excepted'), 0)::bigint AS excepted
    FROM tallies WHERE dimension = 'policy' GROUP BY 1, 2 HAVING sum(workloads) > 0
) t
JOIN cluster_staleness c ON c.id = t.cluster_id
JOIN clusters joined ON joined.id = c.id
LEFT JOIN native_statuses n ON n.cluster_id = c.id;

DROP FUNCTION mode_in_force(text, text, jsonb);

-- A replica that wants a workload's login asks here, since the cluster's shim may be connected to another.
-- The answer is sealed to a key that only the asker's memory holds, and is deleted as it is read.
-- The table is unlogged, so that not even that reaches the log or a standby.
CREATE UNLOGGED TABLE login_requests (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cluster_id bigint NOT NULL,
    namespace text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    image text NOT NULL,
    public_key bytea NOT NULL,
    sealed_key bytea,
    sealed_logins bytea,
    asked_at timestamptz NOT NULL DEFAULT now()
);
