-- Adds scheduled messages to their stream, and then removes them.
-- Returns {how many it has added, the ms until the next is due or nil}.
local schedule, stream = schedule_keys(), key()
local most, bytes_left, takes_all, only = number(), number(), number() == 1, argument()
local names, added = { only }, {}
if not only then
  names = redis.call('ZRANGEBYSCORE', schedule.times, '-inf', takes_all and '+inf' or now(), 'LIMIT', 0, most)
end

-- No key is empty, so this changes nothing. It fails before the first XADD if removing would, and it lets the messages
-- move on a full server, where they take no more memory than before.
if names[1] then unschedule(schedule, '') end

local refusal
for at, name in ipairs(names) do
  if bytes_left <= 0 then break end
  local fields = redis.call('HMGET', schedule.messages, name)[1]
  if fields then
    local reply = redis.pcall('XADD', stream, '*', cmsgpack.unpack(fields))
    if is_error(reply) then
      refusal = reply
      break
    end
    bytes_left = bytes_left - #fields
  elseif only then
    break
  end
  added[at] = name
end
call_for(added, { 'ZREM', schedule.times })
call_for(added, { 'HDEL', schedule.messages })
return refusal or { #added, renew_quiet(schedule) or false }
