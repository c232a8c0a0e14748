-- Reads what a group keeps beside its stream, and checks a sample of its oldest pending entries.
local paused, sample, default_dead = key(), number(), argument()
local consumers, deleted, bytes = {}, 0, 0

for _, stream in ipairs({main, replay}) do
  local rows = redis.pcall('XINFO', 'CONSUMERS', stream, group)
  for _, row in ipairs(is_error(rows) and {} or rows) do
    local consumer = as_table(row)
    consumers[#consumers + 1] = {consumer.name, consumer.pending, math.max(consumer.idle, 0), (idle_of(consumer.name, 0))}
  end
end

local function total(stream)
  local summary = redis.pcall('XPENDING', stream, group)
  if is_error(summary) then return 0, false end
  return summary[1], summary[2]
end
local in_main, oldest = total(main)

for _, row in ipairs(in_main > 0 and redis.call('XPENDING', main, group, '-', '+', sample) or {}) do
  if bytes > 4194304 then break end
  local entry = redis.call('XRANGE', main, row[1], row[1])[1]
  if entry then bytes = bytes + size(entry) else deleted = deleted + 1 end
end

-- A key of another type reads as missing, and is named in the reply.
local wrong_types = {}
local function read(command, name, ...)
  local reply = redis.pcall(command, name, ...)
  if not is_error(reply) then return reply end
  if not reply.err:find('WRONGTYPE', 1, true) then return redis.call(command, name, ...) end
  append(wrong_types, name)
  return false
end

local recorded = read('HMGET', info, 'dead', 'idle') or {false, false}
local owner, replaying = read('HGET', key(), 'owner'), read('XLEN', replay) or 0
read('ZCARD', retry)
read('HGET', errors, '')
local targets = read('ZCARD', key()) or 0
local gate_keys = redis.call('EXISTS', unpack(remaining_keys()))
return {
  recorded[1] or default_dead, tonumber(recorded[2]) or false, redis.call('EXISTS', paused), redis.call('EXISTS', info), owner,
  consumers, in_main + total(replay), oldest, deleted, replaying, wrong_types, targets, gate_keys,
}
