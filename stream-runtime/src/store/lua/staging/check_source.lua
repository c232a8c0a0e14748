-- Checks that a staged output is still there. Replicas that confirm this script have that output too.
local staging, queue, target, epoch, id = key(), key(), argument(), argument(), argument()
touch(staging)
local is_same_epoch = (redis.call('HMGET', staging, 'epoch:' .. target)[1] or ''):match('%x+') == epoch
return is_same_epoch and #redis.call('XRANGE', queue, id, id) or 0
