-- Reads a target's mark. Replicas that confirm this script have every output up to it.
local marks = key()
touch(marks)
return redis.call('HMGET', marks, argument())[1]
