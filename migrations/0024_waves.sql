-- Waves. Their progress is a document. These tables hold what the service works out from it.

LOCK TABLE events IN SHARE ROW EXCLUSIVE MODE;

-- One row. One replica at a time looks after the waves, so that the others are spared the work.
CREATE TABLE wave_lease (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    holder text NOT NULL DEFAULT '',
    until timestamptz NOT NULL DEFAULT '-infinity',
    -- `waves` is at least as new as this revision.
    revision bigint NOT NULL DEFAULT 0
);
INSERT INTO wave_lease DEFAULT VALUES;

CREATE TABLE waves (
    policy text NOT NULL,
    position integer NOT NULL,
    wave text NOT NULL,
    state text NOT NULL,
    -- The end of its soak, or else the earliest that it can begin.
    until timestamptz,
    -- Since when it could have gone on, but for readiness or an approval.
    late_since timestamptz,
    clusters text[] NOT NULL,
    enforcing text[] NOT NULL,
    awaits_approval boolean NOT NULL,
    -- What the plan has it wait for. Any team may read this.
    conditions text[] NOT NULL,
    -- [{team, text}], with no team for what is said of a cluster or of the fleet.
    holdups jsonb NOT NULL,
    PRIMARY KEY (policy, position)
);

CREATE VIEW reporting.waves AS
SELECT policy, position, wave, state, until, late_since,
       cardinality(clusters) AS clusters, cardinality(enforcing) AS enforcing,
       conditions || ARRAY(SELECT text FROM jsonb_to_recordset(holdups) h(team text, text text) WHERE team = '') AS waiting_for,
       ARRAY(SELECT text FROM jsonb_to_recordset(holdups) h(team text, text text) WHERE team <> '') AS workloads
FROM waves;

-- The denials by policies that have waves, until it is known whether they halt them.
CREATE TABLE wave_denials (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    policy text NOT NULL,
    cluster_id bigint NOT NULL,
    namespace text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    -- Empty for a CEL policy.
    image text NOT NULL
);

CREATE FUNCTION keep_wave_denials() RETURNS trigger LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    policies text[] := ARRAY(SELECT name FROM documents WHERE kind = 'RolloutProgress' AND until IS NULL);
BEGIN
    IF policies <> '{}' THEN
        INSERT INTO wave_denials (policy, cluster_id, namespace, kind, name, image)
        SELECT DISTINCT f.policy, e.cluster_id, e.namespace, e.workload_kind, e.workload_name, coalesce(f.image, '')
        FROM added e, jsonb_to_recordset(e.findings) f(policy text, image text, result text)
        WHERE e.result = 'deny' AND f.result = 'deny' AND f.policy = ANY(policies);
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER denied_in_wave AFTER INSERT ON events REFERENCING NEW TABLE AS added EXECUTE FUNCTION keep_wave_denials();
