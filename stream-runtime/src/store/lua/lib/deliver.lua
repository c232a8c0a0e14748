-- Shared by the scripts that hand entries to a consumer. Each entry takes four places in the reply: ref, deliveries,
-- record and fields. The last is nil for an entry that was deleted while it was pending. A list for each entry would
-- cost the server far more.
local consumer, bytes_left = argument(), number()
local rows, refs, claims = {}, {}, {[main] = {}, [replay] = {}}

local function add_row(ref, deliveries, fields)
  local count = #refs + 1
  local last = 4 * count
  refs[count] = ref
  rows[last - 3] = ref
  rows[last - 2] = deliveries
  rows[last - 1] = false
  rows[last] = fields
end

local function report_lost(ref)
  complete({ref})
  add_row(ref, 0, false)
end

local function deliver(ref, deliveries)
  local stream, id = locate(ref)
  local entry = entry_of(stream, id)
  if not entry then return report_lost(ref) end
  -- One string costs the server and the client far less than a list of them.
  local fields = cmsgpack.pack(entry[2])
  bytes_left = bytes_left - #fields
  claims[stream][deliveries] = append(claims[stream][deliveries] or {}, id)
  add_row(ref, deliveries, fields)
end

-- Claims what `deliver` has collected, and returns the rows.
local function delivered()
  for at, record in ipairs(call_for(refs, {'HMGET', errors})) do rows[4 * at - 1] = record end
  claim_all(claims, consumer)
  return rows
end

