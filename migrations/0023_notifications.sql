-- Notifications. What happens is appended to `notices`. The service sorts those into each channel's
-- `channel_items`, and groups those into the messages of `outbox`.

-- Every lock is taken before the work.
LOCK TABLE results, events IN SHARE ROW EXCLUSIVE MODE;

CREATE TABLE notices (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic text NOT NULL,
    -- Each of these is empty where the notice has none.
    team text NOT NULL,
    cluster text NOT NULL,
    namespace text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    -- Notices about one thing are repeats of each other unless they differ in this.
    occasion text NOT NULL,
    detail text NOT NULL,
    count bigint NOT NULL
);

-- An item that has been told stays for as long as it is repeated, so that it is not told again.
CREATE TABLE channel_items (
    channel text NOT NULL,
    -- A hash of what makes a notice a repeat.
    key text NOT NULL,
    topic text NOT NULL,
    team text NOT NULL,
    notice jsonb NOT NULL,
    count bigint NOT NULL,
    first_time timestamptz NOT NULL DEFAULT now(),
    last_time timestamptz NOT NULL DEFAULT now(),
    is_told boolean NOT NULL DEFAULT false,
    PRIMARY KEY (channel, key)
);
CREATE INDEX channel_items_untold ON channel_items (channel, topic, team) WHERE NOT is_told;

CREATE TABLE outbox (
    id text PRIMARY KEY DEFAULT 'msg_' || replace(gen_random_uuid()::text, '-', ''),
    channel text NOT NULL,
    topic text NOT NULL,
    team text NOT NULL,
    -- The first of its notices, and how many there are in all.
    notices jsonb NOT NULL,
    total bigint NOT NULL,
    made_at timestamptz NOT NULL DEFAULT now(),
    due timestamptz NOT NULL DEFAULT now(),
    failures integer NOT NULL DEFAULT 0,
    last_failure text,
    -- It then stays for `doctor`, until another message gets through.
    is_given_up boolean NOT NULL DEFAULT false
);
CREATE INDEX outbox_by_channel ON outbox (channel, made_at);

CREATE FUNCTION has_channels() RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM documents WHERE kind = 'Channel' AND until IS NULL)
$$;

CREATE FUNCTION notice_events() RETURNS trigger LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    IF has_channels() THEN
        INSERT INTO notices (topic, team, cluster, namespace, kind, name, occasion, detail, count)
        SELECT CASE result WHEN 'deny' THEN 'denials' ELSE 'break-glass' END, team, c.name, namespace, workload_kind, workload_name,
               -- Another policy's denial is news, and so is another person's break glass.
               CASE WHEN result = 'deny' THEN coalesce(finding ->> 'policy', '') ELSE username END,
               (array_agg(concat(CASE WHEN result <> 'deny' THEN 'Asked by ' || username || '. ' END, finding ->> 'message') ORDER BY time))[1],
               count(*)
        FROM added e JOIN cluster_names c ON c.id = e.cluster_id,
        LATERAL (
            SELECT finding FROM jsonb_array_elements(e.findings) finding
            WHERE CASE e.result WHEN 'deny' THEN finding ->> 'result' = 'deny' ELSE finding ->> 'exception' = 'break-glass' END
            LIMIT 1
        ) cause
        GROUP BY 1, 2, 3, 4, 5, 6, 7;
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER noticed AFTER INSERT ON events REFERENCING NEW TABLE AS added EXECUTE FUNCTION notice_events();

CREATE FUNCTION notice_failing() RETURNS trigger LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    IF has_channels() THEN
        INSERT INTO notices (topic, team, cluster, namespace, kind, name, occasion, detail, count)
        SELECT 'failing', team, c.name, namespace, kind, w.name, coalesce(NEW.policy, ''),
               coalesce(jsonb_path_query_first(NEW.findings, '$[*] ? (@.state == "failing").message') #>> '{}', ''), 1
        FROM workloads w JOIN clusters c ON c.id = w.cluster_id WHERE w.id = NEW.workload_id;
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER failed_at_once AFTER INSERT ON results FOR EACH ROW WHEN (NEW.state = 'failing')
    EXECUTE FUNCTION notice_failing();
CREATE TRIGGER failed_later AFTER UPDATE ON results FOR EACH ROW WHEN (NEW.state = 'failing' AND OLD.state <> 'failing')
    EXECUTE FUNCTION notice_failing();
