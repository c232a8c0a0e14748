-- Finds out which idempotency keys have succeeded within the window.
-- KEYS: each dedupe record.
-- ARGV: dedupe window in ms, the list of `read_records`.
-- Returns each record, or nil.
return (select(2, read_records(number())))
