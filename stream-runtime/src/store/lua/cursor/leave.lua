-- Ends the ownership. After a cancelled run the next owner counts one more delivery, which is not enough to make a
-- suspect.
if number() == 1 then redis.call('HSETNX', ownership, 'deaths', 1) end
return end_ownership()
