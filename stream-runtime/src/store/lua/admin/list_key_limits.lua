-- Reads a page of the limits that operators have set.
-- Returns {where to go on or '0', for each {the lane, its concurrency, the ms between its starts, the burst in ms}}.
local following, page = unpack(redis.call('HSCAN', key(), argument(), 'COUNT', 512))
local rows = {}
for at = 1, #page, 2 do
  local concurrency, interval, burst = cmsgpack.unpack(page[at + 1])
  append(
    rows,
    { page[at], concurrency, interval and string.format('%.17g', interval), burst and string.format('%.17g', burst) }
  )
end
return { following, rows }
