-- Makes a meta hash for a partition that has lost its own, from whatever other keys are left. The partition is then
-- in doubt, with no succession. ARGV: the store's id, and the checksum of a partition with no rows.
if redis.call('EXISTS', KEYS[1]) == 1 then
  return 0
end
local beganEmpty, hasRows = ARGV[2] == '0', redis.call('EXISTS', KEYS[3], KEYS[4]) > 0
local markIndex, markChecksum, index, checksum, wanted = '0', ARGV[2], '0', ARGV[2], beganEmpty and '0' or '1'

local entry = redis.call('XRANGE', KEYS[2], '-', '+', 'COUNT', 1)[1]
if entry then
  -- The log begins at the mark, or a little before it, which does no harm.
  markIndex, markChecksum, wanted = string.format('%.0f', string.match(entry[1], '^%d+') - 1), entry[2][2], '0'
  hasRows = hasRows or markIndex ~= '0' or markChecksum ~= ARGV[2]
  while entry do
    index, checksum = string.match(entry[1], '^%d+'), entry[2][4]
    entry = redis.call('XRANGE', KEYS[2], '(' .. entry[1], '+', 'COUNT', 1)[1]
  end
else
  redis.call('UNLINK', KEYS[2]) -- An empty stream still refuses the ids that it has had.
  if hasRows then
    -- Nothing says how far these rows have come. Replaying the whole history over them gives the right ones.
    wanted = '1'
    redis.call('HSET', KEYS[1], 'unplaced', '1')
  end
end
redis.call('HSET', KEYS[1], 'storeId', ARGV[1], 'index', index, 'checksum', checksum, 'version', '0',
  'markIndex', markIndex, 'markChecksum', markChecksum, 'hasRows', hasRows and '1' or '0', 'wanted', wanted,
  'revision', '0', 'succession', '{}', 'noticedRun', run, 'noticed', now, 'unbounded', '1')
return 1
