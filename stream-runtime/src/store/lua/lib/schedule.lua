-- Shared by the scripts that change a stream's scheduled messages.
--
-- `times` has each message's key by its due time, and `messages` its packed fields. `quiet` expires shortly before the
-- first is due, so that a poll with EXISTS can tell when to look.
local NOTICE = 1000

local function schedule_keys()
  return { times = key(), messages = key(), quiet = key() }
end

-- Returns the ms until the first message is due, or nil if there is none.
local function renew_quiet(schedule)
  local due = tonumber(redis.call('ZRANGE', schedule.times, 0, 0, 'WITHSCORES')[2])
  local wait = due and math.max(0, due - now())
  -- These only save polls, so it does no harm if an ACL denies them.
  if wait and wait > NOTICE then
    redis.pcall('SET', schedule.quiet, 1, 'PX', wait - NOTICE)
  elseif redis.call('EXISTS', schedule.quiet) == 1 then
    redis.pcall('DEL', schedule.quiet)
  end
  return wait
end

-- `when` is a Unix time in ms, or `+` and a delay. `now` is rounded down, so a delay gets one ms more.
local function due_time(when)
  if when:sub(1, 1) ~= '+' then return math.max(now(), tonumber(when)) end
  return when == '+0' and now() or now() + when:sub(2) + 1
end

local function unschedule(schedule, name)
  local removed = redis.call('ZREM', schedule.times, name)
  redis.call('HDEL', schedule.messages, name)
  return removed
end

-- A change is packed from a key, a time or '' to cancel, and the packed fields. Returns 1 if it cancelled a message.
local function change_schedule(schedule, change)
  local name, when, fields = cmsgpack.unpack(change)
  if when == '' then return unschedule(schedule, name) end
  -- A script does not roll back, so a key of the wrong type has to fail before the message is replaced.
  redis.call('ZSCORE', schedule.times, name)
  redis.call('HSET', schedule.messages, name, fields)
  redis.call('DEL', schedule.quiet)
  redis.call('ZADD', schedule.times, due_time(when), name)
  return 0
end
