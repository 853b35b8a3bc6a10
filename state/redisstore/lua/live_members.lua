-- KEYS[1] is the members. Returns the address of each whose membership has not run out, and when it will.
local live, entries = {}, redis.call('HGETALL', KEYS[1])
for i = 2, #entries, 2 do
  local expires, address = string.match(entries[i], '^(%d+) %d+ %w+ [01] (.*)$')
  if expires and tonumber(expires) > now then
    live[#live + 1], live[#live + 2] = address, expires
  end
end
return live
