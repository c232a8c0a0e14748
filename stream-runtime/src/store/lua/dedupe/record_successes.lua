-- Writes the dedupe records of entries that have succeeded.
local records, window = remaining_keys(), argument()

-- This no-op write lets the SETs pass the memory limit.
redis.pcall('HDEL', records[1], '')
for _, record in ipairs(records) do redis.call('SET', record, now(), 'PX', window) end
