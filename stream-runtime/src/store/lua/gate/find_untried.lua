-- Finds out whether a breaker has tried every entry that could run.
local tried, MOST_CHECKED = key(), 1000
local info = group_info(main, group)
if not info then return 'none' end
if first_after(main, info['last-delivered-id']) then return 'untried' end

-- An entry behind its order key cannot run before the first of that key.
local count = redis.call('ZCOUNT', times, '-inf', BEHIND_KEY - 1)
for name, held in pairs(holder_counts()) do
  if name ~= WAITING then count = count + held end
end
if count == 0 then return 'none' end
if count > redis.call('ZCARD', tried) then return 'untried' end
for _, ref in ipairs(redis.call('ZRANGE', tried, 0, MOST_CHECKED - 1)) do
  if is_unsettled(ref) then
    count = count - 1
  else
    redis.call('ZREM', tried, ref)
  end
end
return count > 0 and 'untried' or 'tried'
