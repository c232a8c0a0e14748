-- Gives what a group holds beside its stream: its settings, its consumers, and a sample of its oldest pending entries.
local info, paused, sample = key(), key(), number()
local consumers, deleted, bytes = {}, 0, 0

for _, stream in ipairs({main, replay}) do
  local rows = redis.pcall('XINFO', 'CONSUMERS', stream, group)
  for _, row in ipairs(failed(rows) and {} or rows) do
    local consumer = named(row)
    consumers[#consumers + 1] = {consumer.name, consumer.pending, consumer.idle}
  end
end

local function total(stream)
  local summary = redis.pcall('XPENDING', stream, group)
  if failed(summary) then return 0, false end
  return summary[1], summary[2]
end
local in_main, oldest = total(main)

for _, row in ipairs(in_main > 0 and redis.call('XPENDING', main, group, '-', '+', sample) or {}) do
  if bytes > 4194304 then break end
  local entry = redis.call('XRANGE', main, row[1], row[1])[1]
  if entry then bytes = bytes + size(entry) else deleted = deleted + 1 end
end

local settings = {redis.call('HGET', info, 'dead'), redis.call('HGET', info, 'idle'), redis.call('EXISTS', paused)}
append(settings, redis.call('EXISTS', info))
append(settings, redis.call('HGET', key(), 'owner'))
local replaying = redis.pcall('XLEN', replay)
return {settings, consumers, in_main + total(replay), oldest, deleted, failed(replaying) and 0 or replaying}
