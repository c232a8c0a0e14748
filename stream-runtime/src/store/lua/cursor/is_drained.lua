-- Checks that the cursor has nothing left to run, replay or forward.
local at, staged, old_replays = position(), key(), key()
return (at and not first_after(main, at) and redis.call('EXISTS', staged, times) + redis.call('XLEN', old_replays) == 0)
    and 1
  or 0
