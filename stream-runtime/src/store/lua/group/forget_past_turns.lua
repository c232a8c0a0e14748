-- Forgets a page of the keys that have nothing set aside any more.
local current, PAGE = current_turn(), 10000
if not current then
  redis.call('UNLINK', turns)
  return 0
end
local past = redis.call('ZCOUNT', turns, '-inf', '(' .. as_score(current))
if past > 0 then redis.call('ZREMRANGEBYRANK', turns, 0, math.min(past, PAGE) - 1) end
return count_set_aside()
