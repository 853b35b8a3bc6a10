-- KEYS[1] is the application's hash and KEYS[2] its members, each as EXPIRES JOINED PROCESS LEAVING ADDRESS.
-- JOINED is when a process first beat, and 0 in the arguments until it has been told.
-- Returns a verdict. After "member" follow JOINED, the secret, and each member's id, LEAVING and address.
-- The remaining arguments are the fields of the application's hash, in case that is lost or of an older format.
local store, format, worker, address, leaving, process, joined, lease = unpack(ARGV, 1, 8)
if redis.call('EXISTS', KEYS[1]) == 0 then
  redis.call('HSET', KEYS[1], 'complete', '1', unpack(ARGV, 9))
end
local storeId, secret, storedFormat, restoring =
  unpack(redis.call('HMGET', KEYS[1], 'storeId', 'secret', 'format', 'restoring'))
if storeId ~= store or restoring then
  return {'gone'}
elseif tonumber(storedFormat) > tonumber(format) then
  return {'newer'}
elseif tonumber(storedFormat) < tonumber(format) then
  redis.call('HSET', KEYS[1], 'format', format)
end

local answer, stale, newestRival = {'member', joined, secret, worker, leaving, address}, {}, 0
local entries = redis.call('HGETALL', KEYS[2])
for i = 1, #entries, 2 do
  local id = entries[i]
  local expires, since, by, isLeaving, at = string.match(entries[i + 1], '^(%d+) (%d+) (%w+) ([01]) (.*)$')
  if not expires or tonumber(expires) <= now then
    stale[#stale + 1] = id
  elseif by == process then
    joined = joined == '0' and since or joined -- It joined, but has not heard so.
  elseif id == worker or at == address then
    stale[#stale + 1] = id
    newestRival = math.max(newestRival, since)
  else
    for _, value in ipairs({id, isLeaving, at}) do
      answer[#answer + 1] = value
    end
  end
end
if joined == '0' then
  joined = tostring(math.max(now, newestRival + 1)) -- A failover can set the clock back.
elseif newestRival > tonumber(joined) then
  return {'superseded'}
end
for _, id in ipairs(stale) do
  redis.call('HDEL', KEYS[2], id)
end
redis.call('HSET', KEYS[2], worker, table.concat({now + lease, joined, process, leaving, address}, ' '))
answer[2] = joined
return answer
