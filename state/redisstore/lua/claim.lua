-- ARGV[1..7] are for isAsSeen. Returns the meta hash, or nothing if the claim is refused.
local newEpoch, role, worker, address, lease, newRevision, succession = unpack(ARGV, 8)

if epoch == newEpoch and held then
  -- A repeat writes too, so that a WAIT behind it has something to wait for.
  redis.call('HSET', KEYS[1], 'expires', now + lease)
  return redis.call('HGETALL', KEYS[1])
end
if not isAsSeen() or (role == 'serve' and inDoubt) then
  return {}
end

redis.call('HSET', KEYS[1], 'epoch', newEpoch, 'owner', worker, 'address', address, 'expires', now + lease, 'renewed', now)
if role == 'serve' then
  redis.call('HSET', KEYS[1], 'revision', newRevision, 'succession', succession, 'vouchedRun', run)
elseif inDoubt then
  cutBack()
  redis.call('HSET', KEYS[1], 'repaired', now)
end
return redis.call('HGETALL', KEYS[1])
