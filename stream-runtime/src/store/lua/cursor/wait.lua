-- Keeps an entry in the waiting room, with its failures. One without a cause is about to run as a suspect.
local ref, cause, delay, failures, copy = argument(), argument(), number(), argument(), argument()
if not is_ahead(ref) then return 1 end
local score, record = cause == '' and LEASED + now() or DUE + now() + delay, redis.call('HMGET', records, ref)[1]
if not record or (copy ~= '' and redis.call('HEXISTS', copies, ref) == 0) then
  enter_unlisted(ref, score, cause, failures, copy ~= '' and copy or copy_from_stream(ref))
else
  redis.call('HSET', records, ref, pack(0, '', cause, '', select(5, open_record(record)), failures))
  redis.call('ZADD', times, score, ref)
end
return redis.call('HEXISTS', copies, ref)
