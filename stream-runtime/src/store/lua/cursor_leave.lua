-- Ends the turn. A cancelled run leaves the next owner as unsure as a death would, but casts no suspicion.
if number() == 1 then redis.call('HSETNX', turn, 'deaths', 1) end
return redis.call('HDEL', turn, 'owner', 'until')
