-- Every lookup in this index also reads its list of pending entries, and a recheck makes one for each result.
-- At the default of 4 MB, that list is most of the work. The new limit is in kB.
ALTER INDEX workloads_by_image_result SET (gin_pending_list_limit = 256);
