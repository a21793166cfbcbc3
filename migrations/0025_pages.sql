-- Indexes and totals for the web page.

LOCK TABLE workloads, results, runs, event_days IN SHARE MODE;

CREATE INDEX workloads_open ON workloads (worst, cluster_id, namespace, kind, name) WHERE worst <> 'passing';
-- A fault keeps these from being checked.
CREATE INDEX results_unchecked ON results (workload_id) WHERE state = 'unknown' OR findings @? '$[*].unchecked_since';
CREATE INDEX runs_by_digest ON runs (digest);

CREATE INDEX runs_by_team ON runs (team, cluster_id);
CREATE INDEX event_days_by_team_and_policy ON event_days (team, policy) WHERE workload <> '';

-- What a workload is tallied as also counts for its team alone, in the dimension TEAM/DIMENSION.
CREATE FUNCTION tallies_of_teams(changes tally_change[])
RETURNS TABLE (cluster_id bigint, dimension text, name text, mode text, state state, workloads bigint)
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN k.dimension = 'repository' THEN 0 ELSE c.cluster_id END, c.team || '/' || k.dimension,
           k.name, k.mode, k.state, sum(c.workloads)::bigint
    FROM unnest(changes) c, unnest(c.tallied) k
    GROUP BY 1, 2, 3, 4, 5 HAVING sum(c.workloads) <> 0
$$;

CREATE OR REPLACE FUNCTION add_to_tallies(changes tally_change[]) RETURNS void LANGUAGE plpgsql SET jit = off AS $$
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
    GROUP BY 1, 2, 3, 4, 5 HAVING sum(c.workloads) <> 0
    UNION ALL SELECT * FROM tallies_of_teams(changes);
END
$$;

INSERT INTO tallies
SELECT of_teams.* FROM (
    SELECT array_agg((cluster_id, namespace, team, worst, revision < 0, tallied, 1)::tally_change) AS changes
    FROM workloads GROUP BY cluster_id
) of_cluster, tallies_of_teams(changes) of_teams;

-- The rows of `tallies` as they would be if the fleet had only these teams' workloads. Repositories are
-- counted for the fleet, and all else by cluster. Namespaces are seldom asked for, and are counted anew.
CREATE FUNCTION team_tallies(teams text[])
RETURNS TABLE (cluster_id bigint, dimension text, name text, mode text, state state, workloads bigint)
LANGUAGE sql STABLE AS $$
    SELECT cluster_id, dimension, name, mode, state, sum(workloads)::bigint FROM (
        SELECT t.cluster_id, d.dimension, t.name, t.mode, t.state, t.workloads
        FROM (VALUES ('policy'), ('blocking'), ('denied'), ('repository')) d(dimension), (SELECT DISTINCT unnest(teams)) own(team),
             LATERAL (SELECT * FROM tallies WHERE tallies.dimension = own.team || '/' || d.dimension OFFSET 0) t
        UNION ALL
        SELECT t.cluster_id, d.dimension, CASE d.dimension WHEN 'team' THEN t.name ELSE 'fleet' END, t.mode, t.state, t.workloads
        FROM (VALUES ('fleet'), ('team')) d(dimension), tallies t
        WHERE t.dimension = 'team' AND t.cluster_id <> 0 AND t.name = ANY(teams)
        UNION ALL
        SELECT cluster_id, 'namespace', namespace, '', CASE WHEN revision < 0 AND worst <> 'failing' THEN 'unknown' ELSE worst END, 1
        FROM workloads WHERE team = ANY(teams)
    ) parts
    GROUP BY 1, 2, 3, 4, 5 HAVING sum(workloads) <> 0
$$;
