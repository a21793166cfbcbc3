-- A replica reads only the documents that have changed since its copy. `since` and `until` show most
-- changes, but a new owner makes no revision.

-- The fleet's revision when the row was last changed in place.
ALTER TABLE documents ADD COLUMN amended_at bigint;
CREATE INDEX documents_by_amendment ON documents (amended_at) WHERE amended_at IS NOT NULL;

-- It is a trigger, so that the replicas of the last release keep the column too.
CREATE FUNCTION note_amendment() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.amended_at := (SELECT revision FROM fleet);
    RETURN NEW;
END
$$;
CREATE TRIGGER note_amendment BEFORE UPDATE OF owner, body ON documents
FOR EACH ROW EXECUTE FUNCTION note_amendment();
