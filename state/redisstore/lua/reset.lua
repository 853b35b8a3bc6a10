-- KEYS are all of a partition's keys, the meta hash first. If it belongs to store ARGV[1], it becomes an
-- empty partition of store ARGV[2]. An empty id stands for a partition that does not exist. ARGV[3] is its
-- first succession. Returns the id that it has then.
local storeId = redis.call('HGET', KEYS[1], 'storeId') or ''
if storeId ~= ARGV[1] then
  return storeId
end
redis.call('UNLINK', unpack(KEYS))
if ARGV[2] ~= '' then
  -- Without the run, a snapshot from before the first claim would come back looking as if nothing had happened.
  redis.call('HSET', KEYS[1], 'storeId', ARGV[2], 'index', '0', 'checksum', '0', 'version', '0', 'markIndex', '0',
    'markChecksum', '0', 'hasRows', '0', 'vouchedRun', run, 'renewed', now, 'revision', '1', 'succession', ARGV[3])
end
return ARGV[2]
