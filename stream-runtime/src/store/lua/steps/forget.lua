-- Forgets the signals that no entry has come for, and a sample of the steps whose entries or dead letters are gone.
-- Returns 1 if there may be more.
local dead, KEPT_FOR, PAGE = key(), 7 * 86400000, 256
if redis.call('EXISTS', progress, dead_progress, arrivals) == 0 then return 0 end
pass_memory_limit()
local ended, settled, dropped =
  redis.call('ZRANGE', arrivals, '-inf', now() - KEPT_FOR, 'BYSCORE', 'LIMIT', 0, PAGE), {}, 0
for _, escaped_key in ipairs(ended) do
  if redis.call('HEXISTS', holders, old_prefix .. escaped_key) == 1 then
    redis.call('ZADD', arrivals, now(), escaped_key)
  else
    redis.call('HDEL', signals, escaped_key)
    redis.call('ZREM', arrivals, escaped_key)
  end
end
for _, ref in ipairs(redis.call('HRANDFIELD', progress, 16)) do
  if ref:sub(1, 1) ~= '!' and not is_unsettled(ref) then append(settled, ref) end
  if ref:sub(1, 1) == '!' and not is_unsettled(ref:sub(2)) then redis.call('HDEL', progress, ref) end
end
drop_progress(settled)
for _, id in ipairs(redis.call('HRANDFIELD', dead_progress, 16)) do
  if not redis.call('XRANGE', dead, id, id)[1] then
    drop_dead_progress(id)
    dropped = dropped + 1
  end
end
return (#ended == PAGE or #settled + dropped > 0) and 1 or 0
