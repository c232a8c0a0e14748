-- Shared by the scripts that deduplicate. `successes` has each idempotency key by the time of its success, so a shorter
-- window holds at once. It has no expiry, since hosts evict such keys. With a window of 0 an
-- entry only holds its key, as one with steps does.
local successes, window = key(), number()

local function have_succeeded(keys)
  if window == 0 then return {} end
  local found, oldest = call_for(keys, { 'ZMSCORE', successes }), now() - window
  for at = 1, #keys do
    if found[at] then found[at] = tonumber(found[at]) >= oldest end
  end
  add_old_successes(keys, found, window)
  return found
end

local function record_successes(keys)
  if #keys == 0 or window == 0 then return end
  -- This first write also lets the ZADD pass the memory limit.
  redis.call('ZREMRANGEBYRANK', successes, 1, 0)
  remove_ended(successes, now() - window, 2 * #keys)
  local scores, time = with_capacity(2 * #keys), string.format('%d', now())
  for at = 1, #keys do
    scores[2 * at - 1], scores[2 * at] = time, keys[at]
  end
  call_for(scores, { 'ZADD', successes })
  write_old_records(keys, window)
end
