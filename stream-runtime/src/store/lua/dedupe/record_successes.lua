-- Writes the dedupe records of entries that have succeeded.
-- KEYS: each dedupe record.
-- ARGV: dedupe window in ms.
-- Returns nothing.
local records, window = remaining_keys(), argument()

-- Redis checks maxmemory only until a script's first write. This no-op write lets the SETs succeed on a full server.
redis.pcall('HDEL', records[1], '')
for _, record in ipairs(records) do redis.call('SET', record, now(), 'PX', window) end
