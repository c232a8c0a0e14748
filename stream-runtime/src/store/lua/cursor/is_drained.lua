-- Checks that the cursor has nothing left to run, replay or forward.
local at = position()
if redis.call('EXISTS', key()) == 1 then return 0 end
return (at and not first_after(main, at) and redis.call('XLEN', replay) == 0) and 1 or 0
