-- Reads how many outputs are staged for some targets.
local staging, rows = key(), {}
while has_more_arguments() do
  local queue, problem = key(), redis.call('HMGET', staging, 'error:' .. argument())[1]
  local oldest = redis.call('XRANGE', queue, '-', '+', 'COUNT', 1)[1]
  append(rows, { redis.call('XLEN', queue), oldest and oldest[1] or false, problem })
end
return rows
