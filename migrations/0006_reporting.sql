-- Every figure is defined here, once. These views are an interface: see docs/adoption.md.
CREATE SCHEMA reporting;

CREATE VIEW reporting.clusters AS
SELECT c.name AS cluster, c.labels, c.shim_version, c.revision, c.last_seen, i.whole_at AS last_report,
       coalesce(i.whole_at < now() - (SELECT stale_after FROM fleet), true) AS stale
FROM clusters c LEFT JOIN inventories i ON i.cluster_id = c.id;

-- What a silent cluster last said may have changed, so only its failures still count.
CREATE VIEW reporting.workloads AS
SELECT c.name AS cluster, w.namespace, w.kind, w.name, w.team, s.stale,
       CASE WHEN r.state = 'failing' THEN 'failing'
            WHEN s.stale OR w.revision < 0 THEN 'unknown'
            ELSE coalesce(r.state::text, 'uncovered') END AS state,
       w.revision < (SELECT revision FROM fleet) OR w.due <= now() AS awaits_scan
FROM workloads w
JOIN clusters c ON c.id = w.cluster_id
JOIN reporting.clusters s ON s.cluster = c.name
LEFT JOIN (SELECT workload_id, max(state) AS state FROM results GROUP BY 1) r ON r.workload_id = w.id;

CREATE VIEW reporting.results AS
SELECT c.name AS cluster, w.namespace, w.kind, w.name, w.team, s.stale, r.policy, r.mode,
       CASE WHEN s.stale AND r.state <> 'failing' THEN 'unknown' ELSE r.state::text END AS state
FROM results r
JOIN workloads w ON w.id = r.workload_id
JOIN clusters c ON c.id = w.cluster_id
JOIN reporting.clusters s ON s.cluster = c.name;

CREATE VIEW reporting.findings AS
SELECT c.name AS cluster, w.namespace, w.kind, w.name, w.team, r.policy, r.mode,
       f.container, f.image, f.reason, f.message, f.state, f.exception, r.since, w.api_version, w.uid
FROM results r
JOIN workloads w ON w.id = r.workload_id
JOIN clusters c ON c.id = w.cluster_id,
jsonb_to_recordset(r.findings) f(container text, image text, reason text, message text, state text, exception text)
WHERE r.state <> 'passing';

CREATE VIEW reporting.adoption AS
SELECT dimension, name,
       count(state) AS total,
       count(*) FILTER (WHERE state = 'passing') AS passing,
       count(*) FILTER (WHERE state = 'failing') AS failing,
       count(*) FILTER (WHERE state = 'excepted') AS excepted,
       count(*) FILTER (WHERE state = 'uncovered') AS uncovered,
       count(*) FILTER (WHERE state = 'unknown') AS unknown,
       bool_or(stale) AS stale
FROM (
    SELECT 'fleet' AS dimension, 'fleet' AS name, state, stale FROM reporting.workloads
    UNION ALL SELECT 'fleet', 'fleet', NULL, stale FROM reporting.clusters
    UNION ALL SELECT 'cluster', cluster, state, stale FROM reporting.workloads
    UNION ALL SELECT 'cluster', cluster, NULL, stale FROM reporting.clusters
    UNION ALL SELECT 'namespace', namespace, state, stale FROM reporting.workloads
    UNION ALL SELECT 'team', team, state, stale FROM reporting.workloads
    UNION ALL SELECT 'policy', policy, state, stale FROM reporting.results WHERE policy <> ''
) counted
GROUP BY dimension, name;

CREATE VIEW reporting.history AS
SELECT day, dimension, name, total, passing, failing, excepted, uncovered, unknown FROM adoption_days;

CREATE VIEW reporting.readiness AS
SELECT policy, cluster,
       CASE WHEN min(mode) = max(mode) THEN min(mode) ELSE 'mixed' END AS mode,
       count(*) AS total,
       count(*) FILTER (WHERE state = 'passing') AS passing,
       count(*) FILTER (WHERE state = 'failing') AS failing,
       count(*) FILTER (WHERE state = 'excepted') AS excepted,
       count(*) FILTER (WHERE state = 'unknown') AS unknown,
       bool_or(stale) AS stale,
       cluster IN (SELECT c.name FROM workloads w JOIN clusters c ON c.id = w.cluster_id
                   WHERE w.revision < (SELECT revision FROM fleet)) AS scanning
FROM reporting.results WHERE policy <> ''
GROUP BY policy, cluster;

-- `fixes` counts the workloads in which nothing else fails.
CREATE VIEW reporting.images_to_sign AS
SELECT repository, count(*) AS workloads, count(*) FILTER (WHERE is_alone) AS fixes
FROM (
    SELECT repository, count(*) OVER (PARTITION BY cluster, namespace, kind, name) = 1 AS is_alone, can_sign
    FROM (
        SELECT cluster, namespace, kind, name, regexp_replace(image, '(:[^:/@]*)?(@.*)?$', '') AS repository,
               bool_and(image <> '' AND reason NOT IN ('static-fail', 'invalid-reference')) AS can_sign
        FROM reporting.findings WHERE state = 'failing' GROUP BY 1, 2, 3, 4, 5
    ) failing
) marked
WHERE can_sign
GROUP BY repository;

-- One row for each finding of an event.
CREATE VIEW reporting.events AS
SELECT e.uid AS id, e.time, c.name AS cluster, e.namespace, e.kind, e.name, e.workload_kind, e.workload_name,
       e.team, e.username, e.degraded, coalesce(f.result, e.result) AS result,
       f.policy, f.container, f.image, f.reason, f.message, f.exception
FROM events e
JOIN clusters c ON c.id = e.cluster_id
LEFT JOIN jsonb_to_recordset(e.findings)
    f(policy text, container text, image text, reason text, message text, result text, exception text) ON true;

-- A controller that retries all day adds to `warnings` or `denials`, but is one workload.
CREATE VIEW reporting.daily_events AS
SELECT day, c.name AS cluster, policy,
       coalesce(sum(events) FILTER (WHERE result = 'warn'), 0)::bigint AS warnings,
       coalesce(sum(events) FILTER (WHERE result = 'deny'), 0)::bigint AS denials,
       count(DISTINCT workload) FILTER (WHERE result = 'warn') AS workloads_warned,
       count(DISTINCT workload) FILTER (WHERE result = 'deny') AS workloads_denied,
       max(last_time) FILTER (WHERE result = 'warn') AS last_warned
FROM event_days d JOIN clusters c ON c.id = d.cluster_id
GROUP BY day, c.name, policy;

CREATE VIEW reporting.policies AS
SELECT d.name AS policy, d.kind, w.last_warned,
       floor(extract(epoch FROM now() - w.last_warned) / 86400)::bigint AS days_since_warned
FROM documents d
LEFT JOIN (SELECT policy, max(last_time) AS last_warned FROM event_days WHERE result = 'warn' GROUP BY 1) w
    ON w.policy = d.name
WHERE d.until IS NULL AND d.kind IN ('ClusterImagePolicy', 'ValidatingAdmissionPolicy');

CREATE VIEW reporting.exceptions AS
SELECT name, policy, reason, expires, expires <= now() AS expired,
       expires > now() AND expires <= now() + interval '7 days' AS expiring,
       coalesce(u.uses, 0) AS uses, u.last_used
FROM (
    SELECT name, body -> 'spec' ->> 'policy' AS policy, body -> 'spec' ->> 'reason' AS reason,
           (body -> 'spec' ->> 'expires')::timestamptz AS expires
    FROM (
        -- JSON operators refuse a document with this character anywhere in it.
        SELECT name, replace(body::text, '\u0000', '\u0020')::json AS body
        FROM documents WHERE until IS NULL AND kind = 'Exception'
    ) readable
) x
LEFT JOIN (SELECT exception, sum(events)::bigint AS uses, max(last_time) AS last_used FROM event_days GROUP BY 1) u
    ON u.exception = x.name;
