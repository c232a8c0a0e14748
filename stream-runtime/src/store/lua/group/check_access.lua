-- Tries each command that the room needs, in a way that changes nothing. Returns those that an ACL denies.
local denied = {}
for _, command in ipairs({
  { 'ZADD', times, 'XX', 0, '' },
  { 'ZREM', times, '' },
  { 'ZRANGE', lanes, 1, 0 },
  { 'ZSCORE', unlisted, '' },
  { 'ZCARD', times },
  { 'ZCOUNT', times, 1, 0 },
  { 'HMGET', records, '' },
  { 'HDEL', copies, '' },
  { 'HEXISTS', losses, '' },
  { 'HLEN', records },
  { 'HSCAN', losses, 0 },
  { 'HRANDFIELD', losses, 0 },
  { 'HINCRBY', losses, '', 0 },
  { 'HDEL', losses, '' },
  number() == 1 and { 'ZLEXCOUNT', lanes, '+', '-' } or { 'ZCARD', lanes },
  (window or 0) > 0 and { 'ZMSCORE', successes, '' },
  (window or 0) > 0 and { 'ZREMRANGEBYRANK', successes, 1, 0 },
}) do
  if not command then break end
  local reply = redis.pcall(unpack(command))
  local problem = is_error(reply) or ''
  if problem:find('ACL') or problem:find('NOPERM') or problem:find('user executing') then
    append(denied, command[1]:lower())
  end
end
return denied
