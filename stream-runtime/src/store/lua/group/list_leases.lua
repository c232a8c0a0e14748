-- Lists a page of the leases in the room, from a rank on.
-- Returns {the ref, the owner, the deliveries and the ms until the end of each}.
local first, most = redis.call('ZCOUNT', times, '-inf', LEASED - 1) + number(), number()
local ranked, refs, rows = redis.call('ZRANGE', times, first, first + most - 1, 'WITHSCORES'), {}, {}
for at = 1, #ranked, 2 do
  if tonumber(ranked[at + 1]) < TURN then append(refs, ranked[at]) end
end
for at, record in ipairs(call_for(refs, { 'HMGET', records })) do
  local deliveries, owner = open_record(record)
  append(append(append(append(rows, refs[at]), owner), deliveries), math.max(0, ranked[2 * at] - LEASED - now()))
end
return rows
