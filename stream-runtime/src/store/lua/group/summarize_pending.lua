-- Reads what a sweep needs to know before it walks any pending list.
-- Returns {last delivered id, oldest pending id, 1 if some marker has nothing in the room, 1 if some entry there lacks
--   its copy or its due time, for each consumer that holds entries {its name or '' for no owner, how many, how long its
--   lease lasts}}, or nil if the group does not exist.
local found = group_info(main, group)
if not found then return false end

local summary, consumers, markers = redis.call('XPENDING', main, group), {}, 0
local ownerless = summary[1]
for _, holder in ipairs(summary[4] or {}) do
  if holder[1] == WAITING then markers = tonumber(holder[2]) end
  append(consumers, { holder[1], holder[2], (idle_of(holder[1], ours.idle)) })
  ownerless = ownerless - holder[2]
end
if ownerless > 0 then append(consumers, { '', ownerless, 0 }) end

local scheduled, recorded = redis.call('ZCARD', times), redis.call('HLEN', records)
local has_stray_markers = markers > 0 and markers > scheduled - redis.call('ZCARD', unlisted)
local needs_repair = recorded > 0 and recorded > math.min(scheduled, redis.call('HLEN', copies))
return { found['last-delivered-id'], summary[2], has_stray_markers and 1 or 0, needs_repair and 1 or 0, consumers }
