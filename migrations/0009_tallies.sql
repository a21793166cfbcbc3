-- Running totals, so that the views' figures cost no more in a large fleet than in a small one.
-- Triggers keep them in the transaction that changes what they count, so they are always exact,
-- whichever version of the service writes. A trigger only appends a row of differences, so that writers
-- never wait for each other. The service folds rows of one key together, and readers add them up.

-- Every lock is taken before the slow work, and a view's before its tables', as readers take them.
ALTER VIEW reporting.adoption RESET (security_barrier);
ALTER VIEW reporting.readiness RESET (security_barrier);
ALTER VIEW reporting.images_to_sign RESET (security_barrier);
ALTER VIEW reporting.findings RESET (security_barrier);
ALTER VIEW reporting.workloads RESET (security_barrier);
LOCK TABLE workloads, results;

CREATE TYPE tally_key AS (dimension text, name text, mode text, state state);

CREATE TABLE tallies (
    -- 0 for the whole fleet.
    cluster_id bigint NOT NULL,
    -- fleet, namespace, team, policy or repository.
    dimension text NOT NULL,
    name text NOT NULL,
    -- A policy's mode; for a repository, 'alone' where nothing else fails in the workload.
    mode text NOT NULL,
    state state NOT NULL,
    workloads bigint NOT NULL,
    folded boolean NOT NULL DEFAULT false
);
CREATE INDEX tallies_by_key ON tallies (dimension, cluster_id, name);
CREATE INDEX tallies_to_fold ON tallies (folded) WHERE NOT folded;

-- What its results add up to. With these in its own row, a workload's old and new rows tell all
-- that the tallies need. A column named `state` would make an older replica's joins ambiguous.
ALTER TABLE workloads
    ADD COLUMN worst state NOT NULL DEFAULT 'uncovered',
    ADD COLUMN tallied tally_key[] NOT NULL DEFAULT '{}',
    -- A scan writes a row up to three times, and two of those touch no index if the page has room.
    SET (fillfactor = 80);

CREATE INDEX results_open ON results (since) WHERE state <> 'passing';

CREATE VIEW summed_results AS
SELECT w.id, coalesce(r.state, 'uncovered') AS state, coalesce(r.keys || f.keys, '{}') AS tallied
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
               bool_and(image <> '' AND reason NOT IN ('static-fail', 'invalid-reference')) AS can_sign
        FROM results, jsonb_to_recordset(findings) finding(image text, reason text, state text)
        WHERE r.state = 'failing' AND workload_id = w.id AND finding.state = 'failing'
        GROUP BY 1
    ) failing
    WHERE can_sign
) f;

CREATE FUNCTION sum_results() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    ids bigint[] := ARRAY(SELECT DISTINCT workload_id FROM touched);
BEGIN
    IF cardinality(ids) > 0 THEN
        -- Locked first, so that the next statement sees what another writer of these workloads did.
        PERFORM FROM workloads WHERE id = ANY(ids) ORDER BY id FOR NO KEY UPDATE;
        WITH s AS MATERIALIZED (SELECT * FROM summed_results WHERE id = ANY(ids))
        UPDATE workloads w SET worst = s.state, tallied = s.tallied
        FROM s WHERE w.id = s.id AND (w.worst, w.tallied) <> (s.state, s.tallied);
    END IF;
    RETURN NULL;
END
$$;

-- So many workloads more, or fewer, that are alike in all that is tallied.
CREATE TYPE tally_change AS (
    cluster_id bigint, namespace text, team text, state state, unscanned boolean, tallied tally_key[], workloads bigint
);

CREATE FUNCTION add_to_tallies(changes tally_change[]) RETURNS void LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    INSERT INTO tallies
    SELECT scope, k.dimension, k.name, k.mode, k.state, sum(c.workloads)
    FROM unnest(changes) c,
         LATERAL (SELECT CASE WHEN c.unscanned AND c.state <> 'failing' THEN 'unknown' ELSE c.state END) s(state),
         unnest(c.tallied || ARRAY[
             ('fleet', 'fleet', '', s.state), ('namespace', c.namespace, '', s.state), ('team', c.team, '', s.state)
         ]::tally_key[]) k,
         LATERAL (VALUES (0), (c.cluster_id)) scopes(scope)
    WHERE scope = 0 OR k.dimension <> 'repository'
    GROUP BY 1, 2, 3, 4, 5 HAVING sum(c.workloads) <> 0;
END
$$;

CREATE FUNCTION tally_added_or_removed() RETURNS trigger LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    PERFORM add_to_tallies(array_agg(change::tally_change)) FROM (
        SELECT cluster_id, namespace, team, worst, revision < 0, tallied,
               count(*) * CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END
        FROM touched GROUP BY 1, 2, 3, 4, 5, 6
    ) change HAVING count(*) > 0;
    RETURN NULL;
END
$$;

CREATE FUNCTION tally_updated() RETURNS trigger LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    PERFORM add_to_tallies(array_agg(change::tally_change)) FROM (
        SELECT cluster_id, namespace, team, worst, revision < 0, tallied, sum(sign)
        FROM (
            SELECT cluster_id, namespace, team, worst, revision, tallied, 1 AS sign FROM new_rows
            UNION ALL SELECT cluster_id, namespace, team, worst, revision, tallied, -1 FROM old_rows
        ) signed
        GROUP BY 1, 2, 3, 4, 5, 6 HAVING sum(sign) <> 0
    ) change HAVING count(*) > 0;
    RETURN NULL;
END
$$;

UPDATE workloads w SET worst = s.state, tallied = s.tallied FROM summed_results s WHERE s.id = w.id AND s.state <> 'uncovered';
SELECT add_to_tallies(array_agg((cluster_id, namespace, team, worst, revision < 0, tallied, 1)::tally_change))
FROM workloads GROUP BY cluster_id;

CREATE TRIGGER added AFTER INSERT ON results REFERENCING NEW TABLE AS touched EXECUTE FUNCTION sum_results();
CREATE TRIGGER updated AFTER UPDATE ON results REFERENCING NEW TABLE AS touched EXECUTE FUNCTION sum_results();
CREATE TRIGGER removed AFTER DELETE ON results REFERENCING OLD TABLE AS touched EXECUTE FUNCTION sum_results();
CREATE TRIGGER added AFTER INSERT ON workloads REFERENCING NEW TABLE AS touched EXECUTE FUNCTION tally_added_or_removed();
CREATE TRIGGER removed AFTER DELETE ON workloads REFERENCING OLD TABLE AS touched EXECUTE FUNCTION tally_added_or_removed();
CREATE TRIGGER updated AFTER UPDATE ON workloads REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    EXECUTE FUNCTION tally_updated();

-- The planner cannot know the fleet's revision. A lower bound tells it that few workloads are behind.
CREATE OR REPLACE VIEW reporting.workloads AS
SELECT c.name AS cluster, w.namespace, w.kind, w.name, w.team, s.stale,
       CASE WHEN w.worst = 'failing' THEN 'failing'
            WHEN s.stale OR w.revision < 0 THEN 'unknown'
            ELSE w.worst::text END AS state,
       (w.revision >= -1 AND w.revision < (SELECT revision FROM fleet)) OR w.due <= now() AS awaits_scan
FROM workloads w
JOIN clusters c ON c.id = w.cluster_id
JOIN reporting.clusters s ON s.cluster = c.name;

CREATE VIEW cluster_staleness AS
SELECT c.id, c.name, coalesce(i.whole_at < now() - (SELECT stale_after FROM fleet), true) AS stale
FROM clusters c LEFT JOIN inventories i ON i.cluster_id = c.id;

-- What a stale cluster has, but for its failures, is taken out of the fleet's tallies and counted as unknown.
CREATE OR REPLACE VIEW reporting.adoption AS
SELECT dimension, name,
       sum(workloads)::bigint AS total,
       coalesce(sum(workloads) FILTER (WHERE state = 'passing' AND NOT stale), 0)::bigint AS passing,
       coalesce(sum(workloads) FILTER (WHERE state = 'failing'), 0)::bigint AS failing,
       coalesce(sum(workloads) FILTER (WHERE state = 'excepted' AND NOT stale), 0)::bigint AS excepted,
       coalesce(sum(workloads) FILTER (WHERE state = 'uncovered' AND NOT stale), 0)::bigint AS uncovered,
       coalesce(sum(workloads) FILTER (WHERE state = 'unknown' OR (stale AND state <> 'failing')), 0)::bigint AS unknown,
       CASE WHEN dimension IN ('fleet', 'cluster') THEN bool_or(stale)
            ELSE coalesce(sum(workloads) FILTER (WHERE stale), 0) > 0 END AS stale
FROM (
    SELECT dimension, name, state, workloads, false AS stale
    FROM tallies WHERE cluster_id = 0 AND dimension IN ('fleet', 'namespace', 'team', 'policy')
    UNION ALL
    SELECT dimension, name, state, workloads * sign, sign > 0
    FROM tallies, (VALUES (1), (-1)) moved(sign)
    WHERE dimension IN ('fleet', 'namespace', 'team', 'policy')
      AND cluster_id = ANY(ARRAY(SELECT id FROM cluster_staleness WHERE stale))
    UNION ALL
    SELECT 'fleet', 'fleet', 'unknown', 0, bool_or(stale) FROM cluster_staleness HAVING count(*) > 0
    UNION ALL
    SELECT 'cluster', c.name, t.state, coalesce(t.workloads, 0), c.stale
    FROM cluster_staleness c LEFT JOIN tallies t ON t.cluster_id = c.id AND t.dimension = 'fleet'
) counted
GROUP BY dimension, name
HAVING sum(workloads) > 0 OR dimension = 'cluster' OR (dimension = 'fleet' AND EXISTS (SELECT FROM clusters));

CREATE OR REPLACE VIEW reporting.readiness AS
SELECT policy, c.name AS cluster,
       CASE WHEN enforced = total THEN 'enforce' WHEN enforced = 0 THEN 'warn' ELSE 'mixed' END AS mode,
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
JOIN cluster_staleness c ON c.id = t.cluster_id;

CREATE OR REPLACE VIEW reporting.images_to_sign AS
SELECT name AS repository, sum(workloads)::bigint AS workloads,
       coalesce(sum(workloads) FILTER (WHERE mode = 'alone'), 0)::bigint AS fixes
FROM tallies WHERE dimension = 'repository' GROUP BY name HAVING sum(workloads) > 0;

-- The namespaces and teams that have workloads, in each cluster and, as '*', in any.
CREATE VIEW reporting.places AS
SELECT '*' AS cluster, dimension, name FROM tallies
WHERE dimension IN ('namespace', 'team') AND cluster_id = 0 GROUP BY 2, 3 HAVING sum(workloads) > 0
UNION ALL
SELECT c.name, dimension, t.name FROM tallies t JOIN clusters c ON c.id = t.cluster_id
WHERE dimension IN ('namespace', 'team') GROUP BY 1, 2, 3 HAVING sum(workloads) > 0;
