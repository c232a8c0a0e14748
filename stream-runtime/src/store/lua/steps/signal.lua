-- Gives a group a signal.
local to, partitions = signal_keys(), key()
if redis.call('EXISTS', partitions) == 1 then
  return redis.error_reply('ERR this stream has partitions; send the signal with `Partitioned::signal`')
end
deliver(to, argument())
