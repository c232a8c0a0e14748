-- Adds each message whose event id has no record, and records its entry's id.
-- Returns for each message the id of its event's first entry.
local stream, window = key(), argument()
local records, ids = read_records(tonumber(window))
local added = {}

for at, record in ipairs(records) do
  local fields = argument()
  ids[at] = ids[at] or added[record]
  if not ids[at] then
    -- This changes nothing. It fails before the first XADD if records cannot be written.
    if not next(added) then redis.call('SET', record, '', 'XX') end
    ids[at] = redis.call('XADD', stream, '*', cmsgpack.unpack(fields))
    added[record] = ids[at]
    redis.call('SET', record, ids[at], 'PX', window)
  end
end
return ids
