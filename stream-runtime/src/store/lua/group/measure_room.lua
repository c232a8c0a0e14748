-- Returns {how many entries wait, how many of them are set aside, their mean size in a sample}.
local sample, bytes = redis.call('HRANDFIELD', records, 32, 'WITHVALUES'), 0
for at = 2, #sample, 2 do
  bytes = bytes + select(5, open_record(sample[at]))
end
return {
  redis.call('ZCARD', times),
  redis.call('ZCOUNT', times, TURN, BEHIND_KEY - 1),
  math.floor(2 * bytes / math.max(#sample, 1)),
}
