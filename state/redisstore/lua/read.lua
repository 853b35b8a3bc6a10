-- KEYS[3] is the rows and KEYS[4] their keys. ARGV[4] is the byte limit and ARGV[5] counts the keys.
-- The keys follow, and then each range's bounds and limit. Returns the values, then each range's page.
local maxBytes, lastKey = tonumber(ARGV[4]), 5 + tonumber(ARGV[5])
local values, bytes = {}, 0
for i = 6, lastKey do
  local value = redis.call('HGET', KEYS[3], ARGV[i])
  values[#values + 1] = value
  bytes = bytes + (value and #value or 0)
  if maxBytes > 0 and bytes >= maxBytes then
    break
  end
end
local answer = {values}
for i = lastKey + 1, #ARGV, 3 do
  answer[#answer + 1] = redis.call('ZRANGE', KEYS[4], ARGV[i], ARGV[i + 1], 'BYLEX', 'LIMIT', '0', ARGV[i + 2])
end
return answer
