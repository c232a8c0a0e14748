-- Gives a group a signal.
-- The key with the number of partitions is not declared, so that a user without the right to it can still signal.
local to, partitions = signal_keys(), argument()
if redis.pcall('EXISTS', partitions) == 1 then
  return redis.error_reply('ERR this stream has partitions; send the signal with `Partitioned::signal`')
end
deliver(to, argument())
