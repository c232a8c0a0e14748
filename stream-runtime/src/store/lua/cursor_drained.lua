local at = position()
return (at and not first_after(main, at) and redis.call('XLEN', replay) == 0) and 1 or 0
