-- Shared by the scripts that hand entries to a consumer. A row of the reply is {member, deliveries, record, fields},
-- or {member} for an entry that was deleted while it was pending.
local consumer, bytes_left = argument(), number()
local delivered = {}

local function report_lost(member)
  finish(member)
  delivered[#delivered + 1] = {member}
end

local function deliver(member, deliveries)
  local stream, id = locate(member)
  local entry = redis.call('XCLAIM', stream, group, consumer, 0, id, 'RETRYCOUNT', deliveries)[1]
  if not entry then return report_lost(member) end
  for _, item in ipairs(entry[2]) do bytes_left = bytes_left - #item end
  delivered[#delivered + 1] = {member, deliveries, redis.call('HGET', errors, member), entry[2]}
end

