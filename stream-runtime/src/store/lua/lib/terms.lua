-- Shared by the scripts that judge another process's lease, which lasts for that process's own `idle`.
--
-- Each process records its terms in the info hash, as `terms:<name>`: its `idle` in ms, when it wrote that, and
-- 'ordered' if it runs entries only while it owns their partition, or else 'plain' or 'unknown'.
local info, ours = key(), { consumer = argument(), mode = argument(), idle = number() }

local function process_of(consumer)
  return (consumer:gsub(':recovery$', ''))
end

-- Returns the idle time that the group has recorded last, and a consumer's terms if it has any.
local function recorded_terms(consumer)
  local stored = redis.pcall('HMGET', info, 'idle', 'terms:' .. process_of(consumer))
  local lease, time, mode = (stored[2] or ''):match('(%d+) (%d+) (%a+)')
  return tonumber(stored[1]) or 0, lease and { idle = tonumber(lease), time = tonumber(time), mode = mode }
end

-- How long a consumer's lease lasts. One without terms gets the longer of ours and the group's.
local function idle_of(consumer, our_idle)
  local group_idle, terms = recorded_terms(consumer)
  return terms and terms.idle or math.max(our_idle, group_idle), terms and terms.mode or 'unknown'
end

-- Notes the time if a worker of format 1 may be running: one has joined since us, or a consumer has no terms.
local function note_format(has_consumer_without_terms)
  if has_consumer_without_terms or redis.pcall('HMGET', info, 'format')[1] == '1' then
    redis.pcall('HSET', info, 'format', 2, 'format_1_seen', now())
  end
end

local function record_terms(consumer, lease, mode)
  local field = 'terms:' .. process_of(consumer)
  -- This HDEL lets the HSET pass the memory limit.
  redis.pcall('HDEL', info, field)
  redis.pcall('HSET', info, field, string.format('%d %d %s', lease, now(), mode))
end
