-- Reads what a sweep needs to know before it walks any pending list.
-- Returns {last delivered id, oldest pending id, how many entries are scheduled, for each consumer that holds entries
--   {1 in the replay stream, its name or '' for no owner, how many, how long its lease lasts}}, or nil if the group does
--   not exist.
local keeps_order, idle, found = ours.mode == 'ordered', ours.idle, group_info(main, group)
if not found then return false end


-- In a group that keeps order, an entry behind another has no due time of its own.
local scheduled = redis.call('ZCARD', retry) + (keeps_order and redis.call('ZCARD', order) or 0)
local summary, consumers = redis.call('XPENDING', main, group), {}
for at, of_stream in ipairs({summary, redis.pcall('XPENDING', replay, group)}) do
  local ownerless = of_stream[1] or 0
  for _, holder in ipairs(of_stream[4] or {}) do
    append(consumers, {at - 1, holder[1], holder[2], (idle_of(holder[1], idle))})
    ownerless = ownerless - holder[2]
  end
  if ownerless > 0 then append(consumers, {at - 1, '', ownerless, 0}) end
end
return {found['last-delivered-id'], summary[2], scheduled, consumers}
