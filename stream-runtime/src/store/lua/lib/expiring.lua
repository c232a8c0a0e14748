-- Shared by the scripts of the gate, whose records are hashes that expire. None is left once no worker uses it.
local function write_expiring(hash, millis, ...)
  -- This no-op write lets the HSET pass the memory limit.
  redis.call('HDEL', hash, '')
  redis.call('HSET', hash, ...)
  redis.call('PEXPIRE', hash, string.format('%d', millis))
end
