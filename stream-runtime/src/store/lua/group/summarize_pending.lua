-- Reads what a sweep needs to know before it walks any pending list.
-- KEYS: stream, replay stream, retry set, errors hash, holders hash, order set, info hash.
-- ARGV: group, 1 if the group keeps order, our idle in ms.
-- Returns {last delivered id, how many entries are scheduled, XPENDING's summary of each stream}, or nil if the group
--   does not exist. Each consumer in a summary also has how long its lease lasts.
local keeps_order, idle, found = number() == 1, number(), group_info(main, group)
if not found then return false end

local replayed = redis.pcall('XPENDING', replay, group)
if is_error(replayed) then replayed = false end
-- In a group that keeps order, an entry behind another has no due time of its own.
local scheduled = redis.call('ZCARD', retry) + (keeps_order and redis.call('ZCARD', order) or 0)
local summary = redis.call('XPENDING', main, group)
for _, holders_of_stream in ipairs({summary[4] or {}, replayed and replayed[4] or {}}) do
  for _, holder in ipairs(holders_of_stream) do holder[3] = idle_of(holder[1], idle) end
end
return {found['last-delivered-id'], scheduled, summary, replayed}
