-- Shows that this consumer is alive, deletes long-silent ones that hold nothing, and drops stray records.
local consumer, silence = argument(), number()

for _, stream in ipairs({main, replay}) do
  local deleted = 0
  -- The error of a missing group has no rows.
  for _, row in ipairs(redis.pcall('XINFO', 'CONSUMERS', stream, group)) do
    local other = named(row)
    if other.pending == 0 and other.idle >= silence and other.name ~= consumer and deleted < 1000 then
      redis.pcall('XGROUP', 'DELCONSUMER', stream, group, other.name)
      deleted = deleted + 1
    end
  end
end

-- Before Redis 7.2 only a read of history counts as a sign of life. This one can find nothing.
redis.pcall('XREADGROUP', 'GROUP', group, consumer, 'STREAMS', main, '18446744073709551615-0')

for _, member in ipairs(redis.call('HRANDFIELD', errors, 64)) do
  if not pending(locate(member)) and not redis.call('ZSCORE', retry, member) then forget({member}) end
end

for record, member in pairs(named(redis.call('HRANDFIELD', holders, 64, 'WITHVALUES'))) do
  if not pending(locate(member)) then redis.call('HDEL', holders, record) end
end
