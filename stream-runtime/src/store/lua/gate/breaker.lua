-- Makes one step of a group's breaker, which is open while its hash exists. A trial is the run of one entry while it is
-- open. The hash has who opened it and after how many failures, how many trials have failed, the gap between them, when
-- the next is due, and who has a trial until when.
-- KEYS: breaker hash.
-- ARGV: consumer, how long a trial stays ours without renewal in ms, how many failures open it for us, then the step:
--   'look', 'open', 'close', 'renew';
--   to ask for a trial: 'untried', 'tried', or 'only_tried' if the group has no untried entry;
--   to end one: 'failed', or 'release' if that is not to delay the next.
-- Returns {'closed', 'opened' (by this consumer), 'open', 'skip' (offer another entry) or 'granted', the ms until the
--   next trial is due, how many have failed, after how many failures it opened}.
local breaker, consumer, lease, tolerance, step = key(), argument(), number(), argument(), argument()
local FIRST_GAP, LONGEST_GAP, LIFETIME = 1000, 30000, 300000
-- A trial that is due waits this long for an entry that has not been tried.
local SEARCH = 2000

local stored = redis.call('HMGET', breaker, 'opener', 'gap', 'next', 'holder', 'until', 'failed', 'tolerance')
local opener, gap, due, holder = stored[1], tonumber(stored[2]) or FIRST_GAP, tonumber(stored[3]) or 0, stored[4]
if step == 'open' and not opener then
  write_expiring(
    breaker,
    LIFETIME,
    'opener',
    consumer,
    'gap',
    FIRST_GAP,
    'next',
    now() + FIRST_GAP,
    'tolerance',
    tolerance
  )
  return { 'opened', FIRST_GAP }
elseif not opener then
  return { 'closed', 0 }
elseif step == 'close' then
  redis.call('DEL', breaker)
  return { 'closed', 0 }
end

local function save(...)
  write_expiring(breaker, LIFETIME, 'opener', opener, ...)
end
local held_until, failed = tonumber(stored[5]) or 0, tonumber(stored[6]) or 0
-- Later times than these are from before the clock stepped back.
if due > now() + LONGEST_GAP then due = 0 end
if held_until > now() + math.max(lease, LONGEST_GAP) then held_until = 0 end

local is_ours = holder == consumer
local is_free = is_ours or held_until <= now()
local is_due = is_free and (step == 'untried' or step == 'tried') and due <= now()

if is_due and step == 'tried' and now() < due + SEARCH then
  return { 'skip', 0 }
elseif is_due or (step == 'only_tried' and is_free) or (step == 'renew' and is_ours) then
  save('holder', consumer, 'until', now() + lease)
  return { 'granted', 0 }
elseif step == 'failed' and is_ours then
  gap = math.min(2 * gap, LONGEST_GAP)
  due, failed = now() + gap, failed + 1
  save('holder', '', 'until', 0, 'gap', gap, 'next', due, 'failed', failed)
elseif step == 'release' and is_ours then
  save('holder', '', 'until', 0)
else
  save()
end
local state = step == 'open' and opener == consumer and 'opened' or 'open'
return { state, math.max(0, due - now()), failed, stored[7] }
