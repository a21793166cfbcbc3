-- Edits lock this row before they touch documents. The new stamp has every replica load them again.
UPDATE fleet SET stamp = gen_random_uuid();

-- Tools keep a copy of a Secret in its annotations, so every version loses them.
-- Postgres cannot take apart JSON that holds \u0000. It is written as \u0020 meanwhile, an escape that
-- we never store, once every escaped backslash is out of the way. json_each leaves values as written.
UPDATE documents SET body = (
    SELECT replace(json_object_agg(field.key, CASE field.key
        WHEN 'metadata' THEN (
            SELECT json_object_agg(key, value) FROM json_each(field.value) WHERE key <> 'annotations'
        )
        ELSE field.value
    END)::text, '\u0020', '\u0000')::json
    FROM json_each(replace(replace(body::text, '\\', '\u005c'), '\u0000', '\u0020')::json) field
)
WHERE kind = 'Secret' AND strpos(body::text, '"annotations"') > 0;

-- A version of a Secret that `delete --purge` has erased. Its body holds only the Secret's name.
ALTER TABLE documents ADD COLUMN is_purged boolean NOT NULL DEFAULT false;

-- What each image lists, at any depth. Images are read only while some digest is revoked.
-- A digest stands for its content, so a row holds for every repository and never changes.
CREATE TABLE index_members (
    digest text PRIMARY KEY,
    -- Empty for an image that is no index.
    members text[] NOT NULL,
    read_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX index_members_by_member ON index_members USING gin (members);
