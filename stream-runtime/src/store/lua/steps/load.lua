-- Reads a page of the records of an entry's steps, after a position. For the entry's holder, a new run begins.
-- Returns {the time, how many records there are, those of the page, 1 if the lease holds}.
local ref, after, bytes_left, owner, deliveries = argument(), number(), number(), argument(), number()
local header, is_woken = unpack(redis.call('HMGET', progress, ref, '!' .. ref))
local count, base = open(header or '')
local stored_deliveries, stored_owner = open_record(redis.call('HMGET', records, ref)[1])
local is_ours = (stored_owner == owner and stored_deliveries == deliveries)
  or (not is_replay(ref) and has_lease(pending(ref), owner, deliveries))
if is_woken and is_ours then redis.call('HDEL', progress, '!' .. ref) end
local page = {}
while after < (count or 0) and bytes_left > 0 do
  local fields = {}
  for position = after + 1, math.min(after + 8, count) do
    append(fields, base .. position)
  end
  for _, record in ipairs(call_for(fields, { 'HMGET', steps })) do
    append(page, record or '')
    bytes_left = bytes_left - #(record or '')
  end
  after = after + #fields
end
return { now(), count or 0, page, is_ours and 1 or 0 }
