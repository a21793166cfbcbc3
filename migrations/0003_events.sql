-- One answered validating call that warned, denied or was decided without the service.
CREATE TABLE events (
    serial bigint GENERATED ALWAYS AS IDENTITY,
    cluster_id bigint NOT NULL REFERENCES clusters ON DELETE CASCADE,
    -- The AdmissionReview's uid, which makes a second upload harmless.
    uid text NOT NULL,
    time timestamptz NOT NULL,
    namespace text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    username text NOT NULL,
    result text NOT NULL CHECK (result IN ('allow', 'warn', 'deny')),
    revision bigint NOT NULL,
    degraded boolean NOT NULL,
    -- [{policy, image, reason, message, result}]
    findings jsonb NOT NULL,
    PRIMARY KEY (cluster_id, uid)
);
CREATE INDEX events_by_time ON events (time, serial);
