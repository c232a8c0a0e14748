-- Deals out a group's `total_concurrency` among the processes that want some. A process has slots while its lease
-- lasts, and says itself when it has fewer.
-- Returns how many it may use from now on.
local shares, process, lease, total = key(), argument(), number(), number()
local connected, sequence, held, wanted = number(), number(), number(), number()
local claims, free = { { name = process, wanted = wanted, share = 0 } }, total
for name, stored in pairs(as_table(redis.call('HGETALL', shares))) do
  local ends, its_lease, its_sequence, its_held, its_wanted = cmsgpack.unpack(stored)
  if name == process then
    -- A request that comes late must not lower what a later one has been given.
    if sequence < its_sequence and its_sequence < sequence + 1e9 then return 0 end
  elseif math.abs(ends - its_lease - now()) > its_lease and connected >= its_lease / 2 then
    redis.call('HDEL', shares, name)
  else
    free = free - its_held
    append(claims, { name = name, wanted = its_wanted, share = 0 })
  end
end

-- Who comes first changes each second, so that all get to run when there are fewer slots than processes.
table.sort(claims, function(a, b)
  return a.name < b.name
end)
local left, has_dealt, first = total, true, math.floor(now() / 1000)
while left > 0 and has_dealt do
  local step = math.max(1, math.floor(left / #claims))
  has_dealt = false
  for at = first, first + #claims - 1 do
    local claim = claims[at % #claims + 1]
    local more = math.min(step, left, claim.wanted - claim.share)
    claim.share, left, has_dealt = claim.share + more, left - more, has_dealt or more > 0
  end
end
local granted
for _, claim in ipairs(claims) do
  if claim.name == process then granted = math.max(0, math.min(claim.share, free)) end
end
-- This HDEL also lets the HSET pass the memory limit.
redis.call('HDEL', shares, process)
if held + wanted > 0 then
  redis.call('HSET', shares, process, cmsgpack.pack(now() + lease, lease, sequence, math.max(held, granted), wanted))
end
return granted
