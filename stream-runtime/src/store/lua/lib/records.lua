-- Shared by the scripts that read records of what has happened within a window. A record begins with the time at which
-- it was written, so that a shorter window holds at once for the records of a longer one.

-- Takes the remaining keys, and a list with the position and the whole name of each key that had to be shortened.
-- Returns the keys, and each one's record or false.
local function read_records(window)
  local names, long_names = remaining_keys(), list()
  local records = call_for(names, {'MGET'})
  -- Format 1 has a record under its whole name, on a server that takes a key of that length.
  for at = 1, #long_names, 2 do
    local position, reply = tonumber(long_names[at]), redis.pcall('MGET', long_names[at + 1])
    records[position] = records[position] or (not is_error(reply) and reply[1])
  end
  for at, record in ipairs(records) do
    -- Format 1 has the value 1, and only the key's expiry ends such a record.
    if record and record ~= '1' and (tonumber(record:match('^%d+')) or 0) + window < now() then records[at] = false end
  end
  return names, records
end
