-- Indexes for the web page's lists.

LOCK TABLE workloads, results, runs IN SHARE MODE;

CREATE INDEX workloads_open ON workloads (worst, cluster_id, namespace, kind, name) WHERE worst <> 'passing';
-- A fault keeps these from being checked.
CREATE INDEX results_unchecked ON results (workload_id) WHERE state = 'unknown' OR findings @? '$[*].unchecked_since';
CREATE INDEX runs_by_digest ON runs (digest);
