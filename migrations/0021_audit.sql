-- Who changed what and why, what was let through, and how fast adoption goes.

-- Every lock is taken before the work, as readers take them.
LOCK TABLE workloads, revisions;

ALTER TABLE revisions ADD COLUMN message text NOT NULL DEFAULT '';

-- The changes that make no revision: those to tokens, to clusters and to a document's owner.
CREATE TABLE audit_entries (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    time timestamptz NOT NULL DEFAULT clock_timestamp(),
    actor text NOT NULL,
    action text NOT NULL,
    subject text NOT NULL,
    message text NOT NULL
);

-- A revision's subject names its first 20 documents.
CREATE VIEW reporting.audit AS
SELECT made_at AS time, author AS actor, action, (
           SELECT concat(string_agg(document, ', ' ORDER BY place) FILTER (WHERE place <= 20), ' and ' || nullif(greatest(count(*) - 20, 0), 0) || ' more')
           FROM (
               SELECT concat_ws('/', kind, nullif(namespace, ''), name) AS document, row_number() OVER (ORDER BY kind, namespace, name) AS place
               FROM documents WHERE since = r.number OR until = r.number GROUP BY kind, namespace, name
           ) changed
       ) AS subject,
       message, number AS revision
FROM revisions r
UNION ALL
SELECT time, actor, action, subject, message, NULL FROM audit_entries;

-- Each version of an Exception that has been deleted or replaced, or has expired.
CREATE VIEW past_exception_versions AS
SELECT x.name, spec ->> 'policy' AS policy, spec ->> 'reason' AS reason, made.made_at AS since, made.author,
       least(ended.made_at, (spec ->> 'expires')::timestamptz) AS until,
       CASE WHEN ended.made_at IS NULL OR ended.made_at > (spec ->> 'expires')::timestamptz THEN 'expired'
            WHEN EXISTS (SELECT FROM documents d WHERE (d.kind, d.namespace, d.name, d.since) = (x.kind, x.namespace, x.name, x.until)) THEN 'replaced'
            ELSE 'deleted' END AS status,
       x.body
FROM (
    -- JSON operators refuse a document with this character anywhere in it.
    SELECT kind, namespace, name, since, until, body, replace(body::text, '\u0000', '\u0020')::json -> 'spec' AS spec
    FROM documents WHERE kind = 'Exception' OFFSET 0
) x
JOIN revisions made ON made.number = x.since
LEFT JOIN revisions ended ON ended.number = x.until
WHERE x.until IS NOT NULL OR (spec ->> 'expires')::timestamptz <= now();

CREATE VIEW reporting.past_exceptions AS
SELECT name, policy, reason, author, since, until, status FROM past_exception_versions;

-- The reason in the workload's break-glass annotation, or an empty one. NULL where its shim does not tell.
ALTER TABLE workloads ADD COLUMN break_glass text;

-- A grant lasts for 7 days, and for as long as its workload keeps the annotation.
CREATE VIEW reporting.break_glass AS
SELECT c.name AS cluster, w.namespace, w.kind, w.name, w.team, e.username, coalesce(w.break_glass, '') AS reason,
       e.time AS since, e.time + interval '7 days' AS expires
FROM (
    SELECT DISTINCT ON (cluster_id, namespace, kind, name) cluster_id, namespace, kind, name, username, time, findings
    FROM events
    WHERE time > now() - interval '7 days' AND result = 'warn' AND kind <> 'Pod'
      AND (findings @> '[{"reason": "break-glass"}]' OR findings @> '[{"reason": "break-glass-refused"}]')
    ORDER BY cluster_id, namespace, kind, name, time DESC
) e
JOIN workloads w USING (cluster_id, namespace, kind, name)
JOIN clusters c ON c.id = w.cluster_id
WHERE e.findings @> '[{"reason": "break-glass", "exception": "break-glass"}]' AND w.break_glass IS DISTINCT FROM '';

-- The day that a pace is measured from is the oldest of the last four weeks that is a week or more ago.
CREATE VIEW pace_days AS
SELECT *, (now() AT TIME ZONE 'UTC')::date - day AS days_ago FROM adoption_days
WHERE day BETWEEN (now() AT TIME ZONE 'UTC')::date - 28 AND (now() AT TIME ZONE 'UTC')::date - 7 AND total > uncovered;

CREATE VIEW reporting.pace AS
SELECT dimension, name, percent, weekly_change,
       CASE WHEN percent < 100 AND weekly_change >= 0.05
            THEN (now() AT TIME ZONE 'UTC')::date + ceil(7 * (100 - percent) / weekly_change)::int END AS done_on
FROM (
    SELECT dimension, name, percent, 7 * (percent - earlier.percent_then) / earlier.days_ago AS weekly_change
    FROM (SELECT *, 100 * passing::float8 / nullif(total - uncovered, 0) AS percent FROM reporting.adoption) a
    LEFT JOIN LATERAL (
        SELECT days_ago, 100 * passing::float8 / (total - uncovered) AS percent_then
        FROM pace_days d WHERE (d.dimension, d.name) = (a.dimension, a.name) ORDER BY day LIMIT 1
    ) earlier ON true
) paces;
