-- Every lock is taken before the slow work, and a view's before its tables', as readers take them.
ALTER VIEW reporting.daily_events RESET (security_barrier);
ALTER VIEW reporting.policies RESET (security_barrier);
ALTER VIEW reporting.exceptions RESET (security_barrier);
LOCK TABLE event_days;

-- `event_days` without its workloads, kept as `tallies` is.
CREATE TABLE event_totals (
    day date NOT NULL,
    cluster_id bigint NOT NULL REFERENCES clusters ON DELETE CASCADE,
    policy text NOT NULL,
    result text NOT NULL,
    exception text NOT NULL,
    events bigint NOT NULL,
    -- A workload that has rows under several exceptions is counted under one of them.
    workloads bigint NOT NULL,
    last_time timestamptz NOT NULL,
    folded boolean NOT NULL DEFAULT false
);
CREATE INDEX event_totals_by_key ON event_totals (cluster_id, day);
CREATE INDEX event_totals_warned ON event_totals (policy, last_time) WHERE result = 'warn';
CREATE INDEX event_totals_excepted ON event_totals (exception) WHERE exception <> '';
CREATE INDEX event_totals_to_fold ON event_totals (folded) WHERE NOT folded;

ALTER TABLE event_days ADD COLUMN team text NOT NULL DEFAULT 'unowned';
UPDATE event_days d SET team = e.team
FROM (
    SELECT cluster_id, concat_ws('/', namespace, workload_kind, workload_name) AS workload, max(team) AS team
    FROM events WHERE team <> 'unowned' GROUP BY 1, 2
) e
WHERE (d.cluster_id, d.workload) = (e.cluster_id, e.workload);

INSERT INTO event_totals
SELECT day, cluster_id, policy, result, exception, sum(events), count(*) FILTER (WHERE place = 1), max(last_time), true
FROM (SELECT *, row_number() OVER (PARTITION BY day, cluster_id, policy, result, workload) AS place FROM event_days) d
GROUP BY 1, 2, 3, 4, 5;

CREATE FUNCTION total_added_days() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    INSERT INTO event_totals
    SELECT day, cluster_id, policy, result, exception, sum(events), count(*) FILTER (WHERE is_new), max(last_time)
    FROM (
        -- A workload is new if all of its rows are. Rows with an exception are few, so the usual case looks only at those.
        SELECT *, row_number() OVER same = 1 AND CASE
            WHEN result = 'allow' THEN false
            WHEN max(exception) OVER same = '' THEN NOT EXISTS (
                SELECT FROM event_days d
                WHERE (d.day, d.cluster_id, d.policy, d.result, d.workload) = (n.day, n.cluster_id, n.policy, n.result, n.workload)
                  AND d.exception > '' OFFSET 0
            )
            ELSE count(*) OVER same = (
                SELECT count(*) FROM event_days d
                WHERE (d.day, d.cluster_id, d.policy, d.result, d.workload) = (n.day, n.cluster_id, n.policy, n.result, n.workload)
            ) END AS is_new
        FROM new_rows n WINDOW same AS (PARTITION BY day, cluster_id, policy, result, workload)
    ) added
    GROUP BY 1, 2, 3, 4, 5;
    RETURN NULL;
END
$$;

CREATE FUNCTION total_updated_days() RETURNS trigger LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    INSERT INTO event_totals
    SELECT day, cluster_id, policy, result, exception, sum(events * sign), 0, max(last_time)
    FROM (SELECT *, 1 AS sign FROM new_rows UNION ALL SELECT *, -1 FROM old_rows) signed
    GROUP BY 1, 2, 3, 4, 5;
    RETURN NULL;
END
$$;

CREATE TRIGGER added AFTER INSERT ON event_days REFERENCING NEW TABLE AS new_rows EXECUTE FUNCTION total_added_days();
CREATE TRIGGER updated AFTER UPDATE ON event_days REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    EXECUTE FUNCTION total_updated_days();

CREATE OR REPLACE VIEW reporting.daily_events AS
SELECT day, c.name AS cluster, policy,
       coalesce(sum(events) FILTER (WHERE result = 'warn'), 0)::bigint AS warnings,
       coalesce(sum(events) FILTER (WHERE result = 'deny'), 0)::bigint AS denials,
       coalesce(sum(workloads) FILTER (WHERE result = 'warn'), 0)::bigint AS workloads_warned,
       coalesce(sum(workloads) FILTER (WHERE result = 'deny'), 0)::bigint AS workloads_denied,
       max(last_time) FILTER (WHERE result = 'warn') AS last_warned
FROM event_totals t JOIN clusters c ON c.id = t.cluster_id
GROUP BY day, c.name, policy;

-- The API servers' own counts name no workload, and are left out.
CREATE VIEW reporting.daily_workloads AS
SELECT day, c.name AS cluster, split_part(workload, '/', 1) AS namespace, workload, team, policy, result, exception,
       events, last_time
FROM event_days d JOIN clusters c ON c.id = d.cluster_id
WHERE workload <> '';

CREATE OR REPLACE VIEW reporting.policies AS
SELECT d.name AS policy, d.kind, w.last_warned,
       floor(extract(epoch FROM now() - w.last_warned) / 86400)::bigint AS days_since_warned
FROM documents d,
LATERAL (SELECT max(last_time) AS last_warned FROM event_totals WHERE result = 'warn' AND policy = d.name) w
WHERE d.until IS NULL AND d.kind IN ('ClusterImagePolicy', 'ValidatingAdmissionPolicy');

CREATE OR REPLACE VIEW reporting.exceptions AS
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
LEFT JOIN (
    SELECT exception, sum(events)::bigint AS uses, max(last_time) AS last_used
    FROM event_totals WHERE exception <> '' GROUP BY 1
) u ON u.exception = x.name;
