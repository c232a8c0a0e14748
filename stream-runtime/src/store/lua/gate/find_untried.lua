-- Finds out whether a breaker has tried every entry that could run.
local tried, MOST_CHECKED = key(), 1000
local info = group_info(main, group)
if not info then return 'none' end
if first_after(main, info['last-delivered-id']) then return 'untried' end

-- With `order_by`, a waiting entry that has no due time cannot run before the first of its key.
local count = redis.call('ZCARD', retry)
for _, stream in ipairs({main, replay}) do
  local summary = redis.pcall('XPENDING', stream, group)
  if is_error(summary) then summary = {0} end
  if stream == replay and redis.call('XLEN', replay) > summary[1] then return 'untried' end
  for _, holder in ipairs(summary[4] or {}) do
    if holder[1] ~= WAITING then count = count + holder[2] end
  end
end
if count == 0 then return 'none' end
if count > redis.call('ZCARD', tried) then return 'untried' end

for _, ref in ipairs(redis.call('ZRANGE', tried, 0, MOST_CHECKED - 1)) do
  if pending(locate(ref)) then count = count - 1 else redis.call('ZREM', tried, ref) end
end
return count > 0 and 'untried' or 'tried'
