-- Moves a cursor for an operator. Its owner stays, but has to take a new turn and so reads the position again.
redis.call('HDEL', turn, 'halted', 'deaths')
redis.call('HINCRBY', turn, 'epoch', 1)
redis.call('DEL', errors, retry)
place(argument())
return position()
