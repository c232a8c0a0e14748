-- Hands out entries of the room without a lease, so that their keys can be read. That counts as a delivery until they
-- are sorted, since the codec may kill the process.
-- Returns {the rows, how many of the entries it looked at}.
local refs, looked_at = remaining(), 0
for at, record in ipairs(call_for(refs, { 'HMGET', records })) do
  if bytes_left <= 0 then break end
  local ref, deliveries, owner, cause, lane, size, failures = refs[at], open_record(record)
  if record and not is_replay(ref) and hand_out(ref, deliveries + 1, size, failures) and owner == '' then
    append(append(updates, ref), pack(deliveries + 1, owner, cause, lane, size, failures))
  end
  looked_at = at
end
return { finish_handing_out(), looked_at }
