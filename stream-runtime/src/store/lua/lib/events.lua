-- Shared by the scripts of a deduplicating publisher. `ends` has each event id by the end of its window, and
-- `entry_ids` the id of its entry. Neither has an expiry, since hosts evict such keys.
local ends, entry_ids = key(), key()

-- Returns whether more have ended.
local function forget_ended(most)
  local ended = redis.call('ZRANGE', ends, '-inf', now() - 1, 'BYSCORE', 'LIMIT', 0, most)
  call_for(ended, { 'HDEL', entry_ids })
  call_for(ended, { 'ZREM', ends })
  return #ended == most
end
