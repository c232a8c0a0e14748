-- Acknowledges entries that have records to write or remove. A success counts whoever holds the lease.
-- Returns 1 if that has made another entry due.
local refs, keys = list(), remaining()
record_successes(keys)
release_keys(keys)
complete(refs)
drop_progress(refs)
return has_woken and 1 or 0
