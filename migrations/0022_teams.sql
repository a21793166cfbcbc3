-- What application teams need: tokens and sessions of their own, their figures, and requests for exceptions.

-- Every lock is taken before the work.
LOCK TABLE event_days, tokens IN SHARE ROW EXCLUSIVE MODE;

CREATE INDEX event_days_by_team ON event_days (team);

-- A viewer with teams is stored under a role that the last release does not know, so that no replica
-- of that release shows it the whole fleet.
ALTER TABLE tokens
    ADD COLUMN teams text[] NOT NULL DEFAULT '{}',
    DROP CONSTRAINT tokens_role_check,
    ADD CHECK (role IN ('admin', 'planner', 'viewer', 'team-viewer', 'enrol', 'cluster')),
    ADD CONSTRAINT has_teams_or_not CHECK ((role = 'team-viewer') = (teams <> '{}'));

-- Who is signed in to the web page. The row of a session that has ended stays until it expires, for its nonce.
CREATE TABLE sessions (
    -- The SHA-256 of its cookie.
    hash bytea PRIMARY KEY,
    token bytea REFERENCES tokens ON DELETE CASCADE,
    -- For an ID token: the name of its IdentityProvider, its claims as JSON, and its nonce.
    provider text,
    claims text,
    nonce text UNIQUE,
    expires timestamptz NOT NULL,
    is_ended boolean NOT NULL DEFAULT false
);

-- Every namespace of the clusters whose shims report them, whether or not it has workloads.
CREATE TABLE namespaces (
    cluster_id bigint NOT NULL REFERENCES clusters ON DELETE CASCADE,
    name text NOT NULL,
    labels jsonb NOT NULL,
    -- Countersign itself runs there.
    is_exempt boolean NOT NULL,
    epoch text NOT NULL,
    PRIMARY KEY (cluster_id, name)
);
CREATE INDEX namespaces_by_label_value ON namespaces USING gin (jsonb_path_query_array(labels, '$.*'));

CREATE TABLE exception_requests (
    -- The Exception gets this name too.
    name text PRIMARY KEY,
    team text NOT NULL,
    -- The Exception that is asked for.
    body json NOT NULL,
    expires timestamptz NOT NULL,
    -- A hash of what is asked for, so that asking twice makes one request.
    terms text NOT NULL,
    requester text NOT NULL,
    -- Stands for the requester, whatever name they go by later.
    requester_id text NOT NULL,
    requested_at timestamptz NOT NULL DEFAULT now(),
    status text NOT NULL DEFAULT 'pending' CHECK (status IN ('pending', 'approved', 'rejected', 'lapsed')),
    answered_by text NOT NULL DEFAULT '',
    answer text NOT NULL DEFAULT ''
);
CREATE UNIQUE INDEX exception_requests_pending ON exception_requests (terms) WHERE status = 'pending';
