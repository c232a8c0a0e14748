-- Format 1 has a key with an expiry for each dedupe record. Those are read until the last has expired, and are written
-- too while a worker of that format may be running. The keys are in our slot, and are not declared since they are
-- needed only then.
local old_info, old_prefix = argument(), argument()

-- Returns how many ms ago such a worker was last seen, and the group's idle time.
local function time_since_format_1()
  local stored = redis.pcall('HMGET', old_info, 'format', 'format_1_seen', 'idle')
  return stored[1] == '1' and 0 or now() - (tonumber(stored[2]) or 0), tonumber(stored[3]) or 0
end

local function add_old_successes(keys, have_succeeded, window)
  local since, lease = time_since_format_1()
  for at = 1, since < window + 2 * lease and #keys or 0 do
    have_succeeded[at] = have_succeeded[at] or redis.pcall('EXISTS', old_prefix .. keys[at]) == 1
  end
end

local function write_old_records(keys, window)
  local since, lease = time_since_format_1()
  for at = 1, since < 2 * lease and #keys or 0 do
    redis.pcall('SET', old_prefix .. keys[at], 1, 'PX', window)
  end
end
