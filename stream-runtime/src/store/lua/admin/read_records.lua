-- Reads what the room has about entries.
-- Returns for each {deliveries, owner or '', cause, lane or '', failures, the ms until it is due or nil}, or nil.
local old_failures, rows = key(), {}
for at, ref in ipairs(remaining()) do
  local record, score = redis.call('HMGET', records, ref)[1], score_of(ref)
  local deliveries, owner, cause, lane, _, failures = open_record(record)
  -- Format 1 has the failures in a hash of their own, and a plain time or a negative turn as the score.
  if not record then failures = redis.call('HMGET', old_failures, ref)[1] or '' end
  local band = score and math.floor(score / BAND) * BAND
  if band == BEHIND_KEY or not score then
    cause = 'behind_key'
  elseif band < 0 or band >= TURN then
    cause = cause == 'key_limit' and cause or 'turn'
  end
  local due_in = (band == 0 or band == DUE) and math.max(0, math.ceil(score - band - now()))
  rows[at] = (record or score or failures ~= '') and { deliveries, owner, cause, lane, failures, due_in }
end
return rows
