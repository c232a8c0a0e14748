-- Returns {the time, and if the signal has come: when, and its value}.
local stored = redis.call('HMGET', key(), argument())[1]
return { now(), unpack(stored and cmsgpack.unpack(stored)[argument()] or {}) }
