-- The record outlives its cluster. A row in `clusters` still means a cluster that is in the fleet now,
-- so a replica of the version before neither sees a removed cluster nor can erase its events.

-- Every lock is taken before the work, and a view's before its tables', as readers take them.
ALTER VIEW reporting.events RESET (security_barrier);
ALTER VIEW reporting.daily_events RESET (security_barrier);
ALTER VIEW reporting.daily_workloads RESET (security_barrier);
LOCK TABLE events, event_days, event_totals, native_counts, adoption_days, clusters;

-- Every cluster that the fleet has or has had.
CREATE TABLE cluster_names (
    id bigint PRIMARY KEY,
    name text NOT NULL UNIQUE,
    -- As it stood when the cluster was last removed.
    events_dropped bigint NOT NULL DEFAULT 0
);
INSERT INTO cluster_names SELECT id, name FROM clusters;

-- A name that is added again gets its old id, so that its record goes on, and an event that a shim
-- sends both before and after is stored once.
CREATE FUNCTION name_cluster() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO cluster_names VALUES (NEW.id, NEW.name) ON CONFLICT DO NOTHING;
    SELECT id, events_dropped INTO NEW.id, NEW.events_dropped FROM cluster_names WHERE name = NEW.name;
    RETURN NEW;
END
$$;
CREATE TRIGGER named BEFORE INSERT ON clusters FOR EACH ROW EXECUTE FUNCTION name_cluster();

CREATE FUNCTION keep_events_dropped() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE cluster_names SET events_dropped = OLD.events_dropped WHERE id = OLD.id;
    RETURN NULL;
END
$$;
CREATE TRIGGER losses_kept AFTER DELETE ON clusters FOR EACH ROW EXECUTE FUNCTION keep_events_dropped();

-- The old constraints vouch for the rows that exist, so NOT VALID saves reading them all.
ALTER TABLE events DROP CONSTRAINT events_cluster_id_fkey,
    ADD FOREIGN KEY (cluster_id) REFERENCES cluster_names NOT VALID;
ALTER TABLE event_days DROP CONSTRAINT event_days_cluster_id_fkey,
    ADD FOREIGN KEY (cluster_id) REFERENCES cluster_names NOT VALID;
ALTER TABLE event_totals DROP CONSTRAINT event_totals_cluster_id_fkey,
    ADD FOREIGN KEY (cluster_id) REFERENCES cluster_names NOT VALID;
-- Without these, a cluster that is added again would have its API servers' counters counted twice.
ALTER TABLE native_counts DROP CONSTRAINT native_counts_cluster_id_fkey,
    ADD FOREIGN KEY (cluster_id) REFERENCES cluster_names NOT VALID;

-- Today's history is deleted and written anew every few minutes. A removed cluster would not be
-- written again, so its last figures stay.
CREATE FUNCTION keep_removed_cluster() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN EXISTS (SELECT FROM clusters WHERE name = OLD.name) THEN OLD END;
END
$$;
CREATE TRIGGER kept BEFORE DELETE ON adoption_days FOR EACH ROW WHEN (OLD.dimension = 'cluster')
    EXECUTE FUNCTION keep_removed_cluster();

-- `time` comes from a shim's clock, which may be wrong. An event is old only once both times are.
ALTER TABLE events ADD COLUMN stored_at timestamptz NOT NULL DEFAULT now();

CREATE OR REPLACE VIEW reporting.events AS
SELECT e.uid AS id, e.time, c.name AS cluster, e.namespace, e.kind, e.name, e.workload_kind, e.workload_name,
       e.team, e.username, e.degraded, coalesce(f.result, e.result) AS result,
       f.policy, f.container, f.image, f.reason, f.message, f.exception
FROM events e
JOIN cluster_names c ON c.id = e.cluster_id
LEFT JOIN jsonb_to_recordset(e.findings)
    f(policy text, container text, image text, reason text, message text, result text, exception text) ON true;

CREATE OR REPLACE VIEW reporting.daily_events AS
SELECT day, c.name AS cluster, policy,
       coalesce(sum(events) FILTER (WHERE result = 'warn'), 0)::bigint AS warnings,
       coalesce(sum(events) FILTER (WHERE result = 'deny'), 0)::bigint AS denials,
       coalesce(sum(workloads) FILTER (WHERE result = 'warn'), 0)::bigint AS workloads_warned,
       coalesce(sum(workloads) FILTER (WHERE result = 'deny'), 0)::bigint AS workloads_denied,
       max(last_time) FILTER (WHERE result = 'warn') AS last_warned
FROM event_totals t JOIN cluster_names c ON c.id = t.cluster_id
GROUP BY day, c.name, policy;

CREATE OR REPLACE VIEW reporting.daily_workloads AS
SELECT day, c.name AS cluster, split_part(workload, '/', 1) AS namespace, workload, team, policy, result, exception,
       events, last_time
FROM event_days d JOIN cluster_names c ON c.id = d.cluster_id
WHERE workload <> '';
