-- KEYS[3] is the rows and KEYS[4] their keys. ARGV[5] counts the puts. Each put's key and value follow,
-- and then the keys to delete.
local step = 1000 -- unpack fails near 8,000 values.
local lastPut = 5 + 2 * tonumber(ARGV[5])
for first = 6, lastPut, step do
  local last = math.min(first + step - 1, lastPut)
  local members = {}
  for i = first, last, 2 do
    members[#members + 1] = '0'
    members[#members + 1] = ARGV[i]
  end
  redis.call('HSET', KEYS[3], unpack(ARGV, first, last))
  redis.call('ZADD', KEYS[4], unpack(members))
end
for first = lastPut + 1, #ARGV, step do
  local last = math.min(first + step - 1, #ARGV)
  redis.call('HDEL', KEYS[3], unpack(ARGV, first, last))
  redis.call('ZREM', KEYS[4], unpack(ARGV, first, last))
end
redis.call('HSET', KEYS[1], 'version', ARGV[4], 'hasRows', redis.call('EXISTS', KEYS[3]))
return 'applied'
