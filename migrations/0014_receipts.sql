-- Which of a shim's counts have been received, so that those that it sends again are counted once.

-- One row for each run of a shim. It has no foreign key, since one statement writes the rows of many
-- clusters and must not fail when one is removed. Old rows are pruned.
CREATE TABLE receipts (
    cluster_id bigint NOT NULL,
    sender bigint NOT NULL,
    -- A set and not the highest number, since two replicas may write theirs out of order.
    numbers int8multirange NOT NULL,
    -- What the last write added to `numbers`. RETURNING cannot see the row as it was before.
    added int8multirange NOT NULL,
    written_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (cluster_id, sender)
);
