-- Gives whether the cursor is paused, and how many letters wait to be replayed.
return {redis.call('EXISTS', key()), redis.call('XLEN', replay)}
