-- Adds entries in order, and stops at the first that Redis refuses.
local stream = key()
while has_more_arguments() do
  redis.call('XADD', stream, '*', unpack(list()))
end
