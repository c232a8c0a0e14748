-- Reads the failure records and due times of entries.
-- Returns {the time, for each entry {record, due time}}.
local rows = {}
while has_more_arguments() do
  local ref = argument()
  rows[#rows + 1] = {redis.call('HGET', errors, ref), tonumber(redis.call('ZSCORE', retry, ref)) or false}
end
return {now(), rows}
