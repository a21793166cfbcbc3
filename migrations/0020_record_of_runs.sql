-- The record of which digest ran in which workload, and the Pods and Jobs that previews remember.

-- Every lock is taken before the work, and a view's before its tables', as readers take them.
ALTER VIEW reporting.readiness RESET (security_barrier);
LOCK TABLE workloads, inventories, clusters;

-- When a scan last saw what it runs, and whose it was then.
ALTER TABLE workloads ADD COLUMN sighted_at timestamptz, ADD COLUMN sighted_team text;

-- What admission or a scan has seen of a workload. Writers only append here, so that they never wait for
-- each other, and the service folds these rows into `runs` and `past_jobs`.
CREATE TABLE sightings (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    time timestamptz NOT NULL,
    cluster_id bigint NOT NULL,
    namespace text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    uid text NOT NULL,
    team text NOT NULL,
    -- Set where the inventory says that the workload runs these images now, and no others.
    workload_id bigint,
    namespace_labels jsonb,
    images jsonb NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT now()
);

-- One image in one workload, for as long as its verdict stays the same.
CREATE TABLE runs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cluster_id bigint NOT NULL REFERENCES cluster_names,
    namespace text NOT NULL,
    kind text NOT NULL,
    -- The workload's name. Pods and Jobs whose names differ only in a generated part share one, with a `*`.
    family text NOT NULL,
    name text NOT NULL,
    team text NOT NULL,
    repository text NOT NULL,
    tag text,
    digest text,
    state state NOT NULL,
    reason text NOT NULL,
    exception text NOT NULL,
    -- Who broke glass, and why.
    break_glass text NOT NULL,
    policies text[] NOT NULL,
    since timestamptz NOT NULL,
    last_seen timestamptz NOT NULL,
    -- The ids of the workloads that run it now. With none, it ended at `last_seen`.
    holders bigint[] NOT NULL
);
CREATE INDEX runs_by_family ON runs (cluster_id, namespace, kind, family);

-- One row. The record is whole from then on.
CREATE TABLE record_start (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    time timestamptz NOT NULL DEFAULT now(),
    -- False while the record reaches back to the fleet's first cluster.
    is_cut boolean NOT NULL
);
INSERT INTO record_start (is_cut) VALUES (EXISTS (TABLE cluster_names));

-- The times in which a cluster was stale.
CREATE TABLE silences (
    cluster_id bigint NOT NULL REFERENCES cluster_names,
    since timestamptz NOT NULL,
    until timestamptz NOT NULL
);

-- The last Pod or Job with no lasting owner that a namespace has run from a repository.
CREATE TABLE past_jobs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cluster_id bigint NOT NULL REFERENCES clusters ON DELETE CASCADE,
    namespace text NOT NULL,
    repository text NOT NULL,
    -- As it was written, and the digest that it ran.
    reference text NOT NULL,
    digest text,
    kind text NOT NULL,
    name text NOT NULL,
    uid text NOT NULL,
    -- The run before had another name, so no Exception for a name will cover the next.
    is_renamed boolean NOT NULL,
    team text NOT NULL,
    namespace_labels jsonb,
    last_start timestamptz NOT NULL,
    -- The last start on a day before that.
    earlier_start timestamptz,
    -- The policies under which its next run would be denied, as judged at the fleet's `stamp`.
    blocks text[] NOT NULL DEFAULT '{}',
    stamp text,
    -- A hash of all that its verdict depends on, beside the registry.
    basis text,
    due timestamptz NOT NULL DEFAULT now(),
    leased_until timestamptz NOT NULL DEFAULT '-infinity',
    -- Raised by whatever makes a judgement in progress out of date.
    version bigint NOT NULL DEFAULT 0,
    UNIQUE (cluster_id, namespace, repository)
);
CREATE INDEX past_jobs_recurring ON past_jobs (earlier_start) WHERE earlier_start IS NOT NULL;

CREATE VIEW remembered_jobs AS
SELECT *, earlier_start > now() - interval '14 days' IS TRUE AS is_recurring
FROM past_jobs WHERE last_start > now() - interval '14 days';

CREATE VIEW recurring_jobs AS
SELECT *, stamp IS DISTINCT FROM (SELECT stamp::text FROM fleet) AS is_behind
FROM past_jobs WHERE earlier_start > now() - interval '14 days';

CREATE FUNCTION end_runs() RETURNS trigger LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    INSERT INTO tallies
    SELECT 0, 'image_set', image_set, '', 'passing', -count(*) FROM removed WHERE image_set IS NOT NULL GROUP BY image_set;
    INSERT INTO sightings (time, cluster_id, namespace, kind, name, uid, team, workload_id, images)
    SELECT now(), cluster_id, namespace, kind, name, uid, team, id, '[]' FROM removed WHERE image_set IS NOT NULL;
    RETURN NULL;
END
$$;
CREATE TRIGGER ended AFTER DELETE ON workloads REFERENCING OLD TABLE AS removed EXECUTE FUNCTION end_runs();

CREATE FUNCTION end_silence_by_report() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO silences
    SELECT id, coalesce(OLD.whole_at, added_at), NEW.whole_at FROM clusters
    WHERE id = NEW.cluster_id AND NEW.whole_at - coalesce(OLD.whole_at, added_at) > (SELECT stale_after FROM fleet);
    RETURN NULL;
END
$$;
CREATE TRIGGER heard AFTER INSERT OR UPDATE OF whole_at ON inventories FOR EACH ROW EXECUTE FUNCTION end_silence_by_report();

-- A cluster that has never reported has been silent since it was added.
CREATE VIEW present_silences AS
SELECT c.id AS cluster_id, coalesce(i.whole_at, c.added_at) AS since
FROM clusters c LEFT JOIN inventories i ON i.cluster_id = c.id
WHERE coalesce(i.whole_at, c.added_at) < now() - (SELECT stale_after FROM fleet);

CREATE FUNCTION end_silence_by_removal() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO silences SELECT cluster_id, since, now() FROM present_silences WHERE cluster_id = OLD.id;
    RETURN OLD;
END
$$;
CREATE TRIGGER silence_kept BEFORE DELETE ON clusters FOR EACH ROW EXECUTE FUNCTION end_silence_by_removal();

CREATE VIEW reporting.silences AS
SELECT c.name AS cluster, since, until
FROM (TABLE silences UNION ALL SELECT cluster_id, since, NULL FROM present_silences) s
JOIN cluster_names c ON c.id = s.cluster_id;

-- The signatures that a run's image has had. A signer keeps the name that it last had in a policy.
-- Signing is what ends a failure, so a run that failed has only those that were there at its start.
CREATE VIEW run_signatures AS
SELECT r.id AS run, s.known_kind AS kind, coalesce(s.known_name, 'unknown') AS name, coalesce(s.known_issuer, '') AS issuer,
       coalesce(CASE WHEN s.known_kind = 'key' THEN s.verified ->> 'keyId' END, '') AS key_id,
       coalesce(CASE WHEN s.known_issuer IS NOT NULL THEN s.verified -> 'claims' END, '{}') AS claims,
       coalesce(CASE WHEN s.known_name IS NOT NULL THEN s.verified -> 'annotations' END, '{}') AS annotations,
       s.since, s.until
FROM runs r JOIN named_signatures s USING (repository, digest)
WHERE (s.until IS NULL OR s.until >= r.since)
  AND (r.state NOT IN ('failing', 'excepted') OR s.since <= r.since + interval '1 second');

CREATE VIEW reporting.runs AS
SELECT c.name AS cluster, r.namespace, r.kind, r.name, r.team,
       r.repository || coalesce('@' || r.digest, ':' || r.tag) AS image, r.tag,
       ARRAY(SELECT DISTINCT name FROM run_signatures WHERE run = r.id ORDER BY 1) AS signers,
       r.state::text, r.reason, r.exception, r.break_glass, r.policies,
       r.since, CASE WHEN r.holders = '{}' THEN r.last_seen END AS until
FROM runs r JOIN cluster_names c ON c.id = r.cluster_id;

CREATE VIEW reporting.past_jobs AS
SELECT c.name AS cluster, j.namespace, j.kind, j.name, j.team, j.reference AS image, j.last_start,
       j.is_recurring AS recurring, CASE WHEN j.is_recurring THEN j.blocks END AS blocks
FROM remembered_jobs j JOIN clusters c ON c.id = j.cluster_id;

-- One readiness, which now also has the Pods and Jobs that come back.
CREATE VIEW readiness_with_jobs AS
SELECT r.*, coalesce(failing.jobs, 0) AS failing_jobs,
       CASE WHEN r.mode = 'off' OR m.is_cel IS NOT FALSE THEN '{}'
            WHEN (SELECT stored_at FROM sightings ORDER BY id LIMIT 1) < now() - interval '10 seconds'
                THEN ARRAY['the record has not taken in all the Pods and Jobs that have run']
            WHEN behind.cluster IS NOT NULL
                THEN ARRAY[format('in the cluster %s, recurring Pods and Jobs are being judged', r.cluster)]
            ELSE '{}' END AS pending_jobs
FROM policy_readiness r
JOIN clusters c ON c.name = r.cluster
LEFT JOIN policy_modes m ON (m.cluster_id, m.policy) = (c.id, r.policy)
LEFT JOIN (SELECT cluster_id, unnest(blocks) AS policy, count(*) AS jobs FROM recurring_jobs GROUP BY 1, 2) failing
    ON (failing.cluster_id, failing.policy) = (c.id, r.policy)
LEFT JOIN (SELECT DISTINCT cluster_id AS cluster FROM recurring_jobs WHERE is_behind) behind ON behind.cluster = c.id;

CREATE FUNCTION denial_reasons(restarts bigint, jobs bigint) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE restarts WHEN 0 THEN '{}'
                WHEN 1 THEN ARRAY['1 workload would be denied on restart']
                ELSE ARRAY[restarts::text || ' workloads would be denied on restart'] END
        || CASE jobs WHEN 0 THEN '{}'
                WHEN 1 THEN ARRAY['1 recurring Pod or Job would be denied on its next run']
                ELSE ARRAY[jobs::text || ' recurring Pods or Jobs would be denied on their next run'] END
$$;

CREATE OR REPLACE VIEW reporting.readiness AS
SELECT policy, cluster, mode, total,
       CASE WHEN stale THEN 0 ELSE passing END AS passing,
       failing,
       CASE WHEN stale THEN 0 ELSE excepted END AS excepted,
       total - failing - CASE WHEN stale THEN 0 ELSE passing + excepted END AS unknown,
       stale, scanning,
       failing_restarts = 0 AND failing_jobs = 0 AND doubts || pending || pending_jobs = '{}' AS ready,
       denial_reasons(failing_restarts, failing_jobs) || doubts || pending || pending_jobs AS reasons,
       failing_restarts, failing_jobs
FROM readiness_with_jobs;
