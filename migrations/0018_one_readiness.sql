-- Findings say which verdict fails, and readiness is computed here, once, for every reader.

-- Beside its policies and repositories, a workload is tallied as `blocking` for each policy under which it
-- would not restart, and as `denied` if it would not restart as things are. A finding that the last
-- release stored does not say, and counts against its own policy.
CREATE OR REPLACE VIEW summed_results AS
SELECT w.id, coalesce(r.state, 'uncovered') AS state, coalesce(r.keys || f.keys || restarts.keys, '{}') AS tallied
FROM workloads w,
LATERAL (
    SELECT max(state) AS state,
           array_agg(('policy', policy, mode, state)::tally_key ORDER BY policy) FILTER (WHERE policy <> '') AS keys
    FROM results WHERE workload_id = w.id
) r,
LATERAL (
    SELECT array_agg(('repository', repository, mode, 'failing')::tally_key ORDER BY repository) AS keys
    FROM (
        SELECT regexp_replace(image, '(:[^:/@]*)?(@.*)?$', '') AS repository,
               CASE WHEN count(*) OVER () = 1 THEN 'alone' ELSE '' END AS mode,
               bool_and(reason IN (
                   'no-signature', 'attestation-only', 'malformed-signature', 'wrong-key', 'untrusted-certificate',
                   'wrong-identity', 'bad-log-entry', 'bad-timestamp', 'wrong-digest', 'index-not-signed',
                   'expired-signature', 'revoked-certificate'
               ) AND image <> '') AS can_sign
        FROM results, jsonb_to_recordset(findings) finding(image text, reason text, state text)
        WHERE r.state = 'failing' AND workload_id = w.id AND finding.state = 'failing'
        GROUP BY 1
    ) failing
    WHERE can_sign
) f,
LATERAL (
    SELECT array_agg(DISTINCT (dimension, name, '', 'failing')::tally_key) AS keys
    FROM results, jsonb_to_recordset(findings) finding(state text, blocks text[], denies_restart boolean),
    LATERAL (
        SELECT 'blocking', unnest(coalesce(blocks, ARRAY[policy]))
        UNION ALL SELECT 'denied', '' WHERE denies_restart
    ) counted(dimension, name)
    WHERE r.state >= 'unknown' AND workload_id = w.id AND finding.state <> 'excepted' AND name IS NOT NULL
) restarts;

UPDATE workloads w SET tallied = s.tallied FROM summed_results s
WHERE s.id = w.id AND w.worst >= 'unknown' AND w.tallied <> s.tallied;

CREATE OR REPLACE VIEW reporting.workloads AS
SELECT c.name AS cluster, w.namespace, w.kind, w.name, w.team, s.stale,
       CASE WHEN w.worst = 'failing' THEN 'failing'
            WHEN s.stale OR w.revision < 0 THEN 'unknown'
            ELSE w.worst::text END AS state,
       w.due IS NOT NULL AND (
           w.due <= now() OR (w.is_behind AND w.revision >= 0) OR w.cluster_id = ANY(ARRAY(TABLE unplanned_clusters))
       ) AS awaits_scan,
       ('denied', '', '', 'failing')::tally_key = ANY(w.tallied) AS denied_on_restart
FROM workloads w
JOIN clusters c ON c.id = w.cluster_id
JOIN reporting.clusters s ON s.cluster = c.name;

CREATE OR REPLACE VIEW reporting.findings AS
SELECT c.name AS cluster, w.namespace, w.kind, w.name, w.team, coalesce(r.policy, '') AS policy,
       mode_in_force(coalesce(f.mode, r.mode), r.policy, n.statuses, c.call_failure) AS mode,
       f.container, f.image, f.reason,
       -- The date comes first, since a PolicyReport cuts a long message short.
       concat('The exception ' || f.exception || ' ends at '
              || to_char(f.exception_ends AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z". '), f.message) AS message,
       f.state, f.exception, r.since, w.api_version, w.uid,
       coalesce(f.verdict, '') AS verdict,
       coalesce(f.denies_restart, false) AS denies_restart,
       CASE WHEN f.unchecked_since IS NOT NULL THEN f.unchecked_since
            WHEN r.scan IS NOT NULL THEN (SELECT scanned_at FROM object_scans WHERE cluster_id = c.id)
            ELSE (SELECT checked_at FROM image_results WHERE id = f.image_result) END AS checked,
       f.unchecked_since IS NOT NULL AS unchecked,
       f.exception_ends
FROM results r
JOIN workloads w ON w.id = r.workload_id
JOIN clusters c ON c.id = w.cluster_id
LEFT JOIN native_statuses n ON n.cluster_id = c.id,
jsonb_to_recordset(r.findings) f(
    container text, image text, reason text, message text, state text, exception text, mode text, verdict text,
    denies_restart boolean, image_result bigint, unchecked_since timestamptz, exception_ends timestamptz
)
WHERE r.state <> 'passing';

-- How far each cluster's reports, scans and shims have come.
CREATE VIEW cluster_progress AS
SELECT c.id, c.name, s.stale, c.call_failure, n.statuses, o.problems,
       coalesce(c.last_seen < now() - (SELECT stale_after FROM fleet), true) AS is_silent,
       c.id IN (TABLE unplanned_clusters) AS is_unplanned,
       EXISTS (SELECT FROM workloads WHERE cluster_id = c.id AND is_behind AND revision >= 0) AS is_behind,
       new.cluster_id IS NOT NULL AS has_new_workloads,
       -- A busy cluster always has a workload that has only just come.
       coalesce(new.is_late, false) AS is_unscanned,
       o.basis IS DISTINCT FROM p.objects_basis AS are_objects_behind,
       (SELECT max(revision) FROM shims WHERE cluster_id = c.id) AS confirmed_revision
FROM clusters c
JOIN cluster_staleness s USING (id)
LEFT JOIN scan_plans p ON p.cluster_id = c.id
LEFT JOIN object_scans o ON o.cluster_id = c.id
LEFT JOIN native_statuses n ON n.cluster_id = c.id
LEFT JOIN (
    SELECT cluster_id,
           min(due) < now() - interval '10 seconds'
               OR NOT EXISTS (SELECT FROM workloads WHERE cluster_id = unscanned.cluster_id AND revision >= 0) AS is_late
    FROM workloads unscanned WHERE revision < 0 GROUP BY 1
) new ON new.cluster_id = c.id;

-- A policy is ready in a cluster if every workload would restart under it, and nothing puts that in doubt.
-- `pending` has the doubts that pass by themselves.
CREATE VIEW policy_readiness AS
SELECT policy, c.name AS cluster, in_force.mode, c.stale,
       c.is_unplanned OR c.is_behind OR c.has_new_workloads AS scanning,
       coalesce(total, 0) AS total, coalesce(passing, 0) AS passing, coalesce(failing, 0) AS failing,
       coalesce(excepted, 0) AS excepted, coalesce(failing_restarts, 0) AS failing_restarts,
       CASE WHEN m.mode = 'off' THEN '{}' ELSE array_remove(ARRAY[
           CASE WHEN c.stale THEN format('the cluster %s is stale: its shim is %s', c.name,
                                         CASE WHEN c.is_silent THEN 'silent' ELSE 'not reporting its workloads' END)
                WHEN c.is_unscanned THEN format('the cluster %s is not scanned yet; see `countersign rescan --wait`', c.name) END,
           CASE WHEN NOT m.is_scanned THEN
               'the policy is not scanned, as with `background: false`, so only `countersign events` tells what it would deny' END,
           CASE WHEN c.call_failure IS NOT NULL AND m.is_native IS NOT TRUE THEN
               format('the API server of %s cannot call its shim; see `countersign doctor`', c.name) END,
           CASE WHEN in_force.mode = 'refused' THEN
               format('the API server of %s has refused the policy; see `countersign get vap`', c.name) END
       ], NULL) || ARRAY(
           SELECT format('in the cluster %s, %s', c.name, problem) FROM jsonb_array_elements_text(c.problems -> policy) problem
       ) END AS doubts,
       array_remove(ARRAY[
           CASE WHEN c.is_unplanned OR (c.is_behind AND m.is_cel IS NOT TRUE AND m.mode IS DISTINCT FROM 'off') THEN
                    format('the cluster %s is being scanned after a change', c.name)
                WHEN c.are_objects_behind AND m.is_cel AND m.is_scanned AND m.mode <> 'off' THEN
                    format('in the cluster %s, its objects are not scanned yet', c.name) END,
           CASE WHEN c.confirmed_revision < m.since AND m.mode <> 'off' THEN
               format('the mode %s is not in force yet in %s: its shim has not reached revision %s', m.mode, c.name, m.since) END
       ], NULL) AS pending
FROM (
    SELECT cluster_id, name AS policy,
           sum(workloads) FILTER (WHERE dimension = 'policy')::bigint AS total,
           coalesce(sum(workloads) FILTER (WHERE mode = 'enforce'), 0)::bigint AS enforced,
           sum(workloads) FILTER (WHERE state = 'passing')::bigint AS passing,
           sum(workloads) FILTER (WHERE dimension = 'policy' AND state = 'failing')::bigint AS failing,
           sum(workloads) FILTER (WHERE state = 'excepted')::bigint AS excepted,
           sum(workloads) FILTER (WHERE dimension = 'blocking')::bigint AS failing_restarts
    FROM tallies WHERE dimension IN ('policy', 'blocking') GROUP BY 1, 2 HAVING sum(workloads) > 0
) t
FULL JOIN policy_modes m USING (cluster_id, policy)
-- Without the OFFSET, its subqueries would run once for each policy too.
JOIN (SELECT * FROM cluster_progress OFFSET 0) c ON c.id = cluster_id,
LATERAL (
    SELECT mode_in_force(
        CASE WHEN c.confirmed_revision < m.since THEN m.earlier_mode
             WHEN m.mode <> 'mixed' OR coalesce(total, 0) = 0 THEN coalesce(m.mode, 'off')
             -- Where the stages give both modes, the workloads tell whether both are in use.
             WHEN enforced = total THEN 'enforce'
             WHEN enforced = 0 THEN 'warn'
             ELSE 'mixed' END,
        policy, c.statuses, c.call_failure
    ) AS mode
) in_force;

CREATE OR REPLACE VIEW reporting.readiness AS
SELECT policy, cluster, mode, total,
       CASE WHEN stale THEN 0 ELSE passing END AS passing,
       failing,
       CASE WHEN stale THEN 0 ELSE excepted END AS excepted,
       total - failing - CASE WHEN stale THEN 0 ELSE passing + excepted END AS unknown,
       stale, scanning,
       failing_restarts = 0 AND doubts || pending = '{}' AS ready,
       CASE failing_restarts WHEN 0 THEN '{}'
            WHEN 1 THEN ARRAY['1 workload would be denied on restart']
            ELSE ARRAY[failing_restarts || ' workloads would be denied on restart'] END || doubts || pending AS reasons,
       failing_restarts
FROM policy_readiness;
