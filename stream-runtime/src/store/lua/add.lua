-- Adds entries in order, and stops at a refusal. Each is a list of names and values.
local stream = key()
while more() do redis.call('XADD', stream, '*', unpack(list())) end
