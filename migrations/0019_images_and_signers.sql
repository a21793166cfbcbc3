-- Which images the inventory has, and who has signed them.

-- An image as workloads name it, with its digest where a node or the scan has told that.
CREATE TABLE image_references (
    reference text PRIMARY KEY,
    repository text NOT NULL,
    tag text,
    digest text,
    first_seen timestamptz NOT NULL,
    -- The digest that `discover` found it to stand for.
    found_digest text,
    -- Set while it waits for `discover`.
    wanted_at timestamptz,
    leased_until timestamptz NOT NULL DEFAULT '-infinity',
    -- What kept the last `discover` from an answer.
    fault text
);
CREATE INDEX image_references_by_image ON image_references (repository, digest);
CREATE INDEX image_references_wanted ON image_references (wanted_at) WHERE wanted_at IS NOT NULL;

-- The images of one workload, with their states. Workloads that are alike in these share a set, so a
-- list of images costs no more in a large fleet than its distinct images do.
CREATE TABLE image_sets (
    -- A hash of the set's rows.
    id text NOT NULL,
    position bigint NOT NULL,
    reference text NOT NULL,
    state state NOT NULL,
    policies text[] NOT NULL,
    -- False in a namespace that admission leaves alone.
    is_judged boolean NOT NULL,
    -- False for a template's tag that nothing has resolved, where a Pod shows its digest.
    is_listed boolean NOT NULL,
    used_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (id, position)
);
CREATE INDEX image_sets_by_reference ON image_sets (reference);

-- Each set is tallied for the whole fleet, in the dimension `image_set`.
ALTER TABLE workloads ADD COLUMN image_set text;
CREATE INDEX workloads_by_image_set ON workloads (image_set);
CREATE INDEX workloads_by_namespace ON workloads (namespace);
CREATE INDEX workloads_by_team ON workloads (team, cluster_id);

-- When its signatures were last looked for.
ALTER TABLE images ADD COLUMN looked_up_at timestamptz;

-- What verifications have found attached to an image. No verdict reads this.
CREATE TABLE signatures (
    repository text NOT NULL,
    digest text NOT NULL,
    -- For an attestation that was not verified, its type.
    id text NOT NULL,
    -- key, keyless or notation. NULL where it names no signer of this image.
    kind text,
    -- Empty for a signature of the image itself.
    predicate_type text NOT NULL,
    -- The ids, as in `signer_names`, of the keys and trust roots under which it has verified.
    anchors text[] NOT NULL,
    -- {keyId, subject, issuer, claims, annotations, signedAt, expires}, once it has verified.
    verified jsonb,
    -- It is in the image's own repository, where a policy with no `source` looks.
    is_beside_image boolean NOT NULL,
    -- A hash of where the last search that saw it has looked. Only such a search can tell that it is gone.
    scope text NOT NULL,
    since timestamptz NOT NULL,
    until timestamptz,
    PRIMARY KEY (repository, digest, id),
    FOREIGN KEY (repository, digest) REFERENCES images ON DELETE CASCADE
);

CREATE INDEX notation_signatures ON signatures (digest) WHERE kind = 'notation' AND until IS NULL;

-- The keys and trust roots that the fleet's documents have or have had. A preview also verifies, by
-- documents that may never be applied, so a signer is shown only by way of this table.
CREATE TABLE signer_names (
    id text PRIMARY KEY,
    -- A hash of how the documents give it.
    terms text NOT NULL,
    name text NOT NULL,
    is_applied boolean NOT NULL
);

-- Stores what one search has seen. What has verified once stays so, whatever other authorities make of it.
CREATE FUNCTION save_signatures(of_repository text, of_digest text, searched text, is_for_signatures boolean, seen jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Each of an image's authorities writes the same rows. The first key is kept apart in the store's `locks.rs`.
    PERFORM pg_advisory_xact_lock(3, hashtext(of_digest));
    INSERT INTO images AS old VALUES (of_repository, of_digest, CASE WHEN is_for_signatures THEN now() END)
    ON CONFLICT (repository, digest) DO UPDATE SET looked_up_at = coalesce(excluded.looked_up_at, old.looked_up_at);
    UPDATE signatures SET until = now()
    WHERE (repository, digest, scope) = (of_repository, of_digest, searched) AND until IS NULL
      AND id NOT IN (SELECT s.id FROM jsonb_to_recordset(seen) s(id text));
    INSERT INTO signatures AS old
    SELECT of_repository, of_digest, s.*, searched, least(now(), (s.verified ->> 'signedAt')::timestamptz)
    FROM jsonb_to_recordset(seen)
        s(id text, kind text, predicate_type text, anchors text[], verified jsonb, is_beside_image boolean)
    ON CONFLICT (repository, digest, id) DO UPDATE
    SET kind = CASE WHEN excluded.verified IS NOT NULL THEN excluded.kind
                    WHEN old.verified IS NOT NULL THEN old.kind
                    WHEN old.kind IS NOT NULL THEN excluded.kind END,
        anchors = ARRAY(SELECT DISTINCT unnest(old.anchors || excluded.anchors) ORDER BY 1),
        verified = coalesce(old.verified || excluded.verified, excluded.verified, old.verified),
        is_beside_image = old.is_beside_image OR excluded.is_beside_image,
        scope = searched, since = least(old.since, excluded.since), until = NULL;
END
$$;

-- Each signature with the key or trust root by which its signer is known, if there is or was one.
CREATE VIEW named_signatures AS
SELECT s.*, n.is_applied, n.terms,
       CASE WHEN n.id IS NULL OR s.kind = 'notation' THEN s.kind WHEN n.id LIKE 'key:%' THEN 'key' ELSE 'keyless' END AS known_kind,
       CASE WHEN n.id LIKE 'key:%' THEN n.name WHEN n.id IS NOT NULL THEN verified ->> 'subject' END AS known_name,
       CASE WHEN n.id NOT LIKE 'key:%' THEN verified ->> 'issuer' END AS known_issuer
FROM signatures s LEFT JOIN LATERAL (
    SELECT * FROM signer_names WHERE id = ANY(s.anchors) ORDER BY is_applied DESC, id LIMIT 1
) n ON true
WHERE s.kind IS NOT NULL;

-- The signatures that are there now. One is `unknown` unless today's documents vouch for its signer.
CREATE VIEW present_signatures AS
SELECT repository, digest, known_kind AS kind,
       CASE WHEN is_applied THEN known_name ELSE 'unknown' END AS name,
       coalesce(CASE WHEN is_applied THEN known_issuer END, '') AS issuer,
       coalesce(CASE WHEN known_kind = 'key' THEN verified ->> 'keyId' END, '') AS key_id,
       coalesce(CASE WHEN is_applied AND known_kind <> 'key' THEN verified -> 'claims' END, '{}') AS claims,
       coalesce(CASE WHEN is_applied THEN verified -> 'annotations' END, '{}') AS annotations
FROM named_signatures WHERE until IS NULL;

-- `image` is REPOSITORY@DIGEST, or REPOSITORY:TAG while no digest is known.
CREATE VIEW image_set_members AS
SELECT s.id AS image_set, r.reference, r.repository, r.tag, coalesce(r.found_digest, r.digest) AS digest,
       (r.repository || coalesce('@' || coalesce(r.found_digest, r.digest), ':' || r.tag)) COLLATE "C" AS image,
       s.state, s.policies, s.is_judged, s.is_listed, r.first_seen, r.wanted_at, r.fault
FROM image_sets s JOIN image_references r USING (reference);

CREATE VIEW cluster_last_seen AS
SELECT id, name, stale, CASE WHEN stale THEN whole_at ELSE now() END AS last_seen
FROM cluster_staleness LEFT JOIN inventories ON cluster_id = id;

-- A set that only stale clusters have was last seen when they last reported.
CREATE VIEW image_set_totals AS
SELECT t.image_set, t.workloads, CASE WHEN stale.workloads = t.workloads THEN stale.last_seen ELSE now() END AS last_seen
FROM (
    SELECT name AS image_set, sum(workloads)::bigint AS workloads FROM tallies
    WHERE dimension = 'image_set' AND cluster_id = 0 GROUP BY 1 HAVING sum(workloads) > 0
) t LEFT JOIN (
    SELECT image_set, count(*) AS workloads, max(last_seen) AS last_seen
    FROM workloads w JOIN cluster_last_seen c ON c.id = w.cluster_id
    WHERE w.cluster_id = ANY(ARRAY(SELECT id FROM cluster_staleness WHERE stale)) GROUP BY 1
) stale USING (image_set);

-- A row for each set and image that a filter lets through. `state` is the worst of the image's.
CREATE FUNCTION image_uses(in_cluster text, in_namespace text, of_teams text[], of_policy text, in_state text, of_signer text)
RETURNS TABLE (
    image_set text, image text, repository text, digest text, tag text, state state, workloads bigint,
    first_seen timestamptz, last_seen timestamptz, fault text
)
LANGUAGE sql STABLE AS $$
    SELECT * FROM (
        SELECT image_set, image, repository, digest, tag, max(m.state) OVER (PARTITION BY image) AS state, workloads,
               first_seen, last_seen, fault
        FROM image_set_members m JOIN (
            SELECT * FROM image_set_totals WHERE num_nonnulls(in_cluster, in_namespace, of_teams) = 0
            UNION ALL
            SELECT image_set, count(*), max(c.last_seen) FROM workloads w JOIN cluster_last_seen c ON c.id = w.cluster_id
            WHERE num_nonnulls(in_cluster, in_namespace, of_teams) > 0 AND (in_cluster IS NULL OR c.name = in_cluster)
              AND (in_namespace IS NULL OR namespace = in_namespace) AND (of_teams IS NULL OR team = ANY(of_teams))
            GROUP BY 1
        ) totals USING (image_set)
        WHERE is_listed AND (of_policy IS NULL OR of_policy = ANY(policies))
    ) u
    WHERE (in_state IS NULL OR state::text = in_state) AND (of_signer IS NULL OR (repository, digest) IN (
        SELECT repository, digest FROM present_signatures
        WHERE strpos(lower(concat_ws(' ', name, issuer, key_id)), lower(of_signer)) > 0
    ))
$$;

CREATE VIEW reporting.images AS
SELECT u.image, u.repository, split_part(u.repository, '/', 1) AS registry, u.digest, u.tags,
       ARRAY(SELECT DISTINCT name FROM present_signatures s WHERE (s.repository, s.digest) = (u.repository, u.digest) ORDER BY 1) AS signers,
       ARRAY(
           SELECT DISTINCT predicate_type FROM signatures s
           WHERE (s.repository, s.digest) = (u.repository, u.digest) AND predicate_type <> '' AND until IS NULL ORDER BY 1
       ) AS attestations,
       u.state::text, u.workloads, u.first_seen, u.last_seen, i.looked_up_at AS looked_up
FROM (
    SELECT image, repository, digest, array_remove(array_agg(DISTINCT tag), NULL) AS tags, max(state) AS state,
           (sum(workloads) FILTER (WHERE place = 1))::bigint AS workloads, min(first_seen) AS first_seen, max(last_seen) AS last_seen
    FROM (
        -- A workload may have one image under two tags.
        SELECT *, row_number() OVER (PARTITION BY image, image_set) AS place
        FROM image_set_members JOIN image_set_totals USING (image_set) WHERE is_listed
    ) uses
    GROUP BY 1, 2, 3
) u LEFT JOIN images i USING (repository, digest);

CREATE VIEW reporting.image_signers AS
SELECT DISTINCT repository || '@' || digest AS image, kind, name, issuer, key_id, claims, annotations FROM present_signatures;

CREATE VIEW reporting.signers AS
SELECT kind, name, issuer, images, workloads
FROM (
    SELECT kind, name, issuer, count(DISTINCT image) AS images, (sum(workloads) FILTER (WHERE place = 1))::bigint AS workloads
    FROM (
        SELECT kind, name, issuer, image, workloads, row_number() OVER (PARTITION BY image_set, kind, name, issuer) AS place
        FROM image_set_members JOIN image_set_totals USING (image_set) JOIN present_signatures USING (repository, digest)
        WHERE is_listed
    ) uses
    GROUP BY 1, 2, 3
) signers;

CREATE VIEW reporting.workload_images AS
SELECT DISTINCT c.name AS cluster, w.namespace, w.kind, w.name, w.team, m.image, m.state::text, m.policies
FROM workloads w JOIN clusters c ON c.id = w.cluster_id JOIN image_set_members m USING (image_set)
WHERE is_listed;
