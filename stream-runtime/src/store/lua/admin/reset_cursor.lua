-- Moves a cursor for an operator. The epoch changes, so its owner has to take it again and reads the new position.
redis.call('HDEL', ownership, 'halted', 'deaths')
redis.call('HINCRBY', ownership, 'epoch', 1)
redis.call('DEL', errors, retry)
local after = argument()
place(after == '' and '$' or after)
return position()
