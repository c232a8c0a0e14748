-- Moves a cursor for an operator. The epoch changes, so its owner has to take it again and reads the new position.
redis.call('HDEL', ownership, 'halted', 'deaths')
redis.call('HINCRBY', ownership, 'epoch', 1)
leave_room({ waiting_entry() })
local after = argument()
place_cursor(after == '' and '$' or after)
return position()
