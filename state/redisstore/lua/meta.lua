-- Begins every script that looks at a claim. KEYS are the partition's meta hash, log, rows and index of keys.
-- Checksums stay strings, because Lua's numbers hold only 53 bits.
local epoch, expires, index, checksum, version, markIndex, hasRows, reindexAt = unpack(
  redis.call('HMGET', KEYS[1], 'epoch', 'expires', 'index', 'checksum', 'version', 'markIndex', 'hasRows', 'reindexAt'))
local held = (tonumber(expires) or 0) > now

-- Names a key that has vanished although it had content, or nothing. Redis evicts whole keys.
local function missingKey()
  if hasRows == '1' and (reindexAt or redis.call('EXISTS', KEYS[3], KEYS[4]) < 2) then
    return redis.call('EXISTS', KEYS[3]) == 0 and 'rows' or 'keys'
  elseif tonumber(index) > tonumber(markIndex) and redis.call('EXISTS', KEYS[2]) == 0 then
    return 'log'
  end
end

-- Says what is wrong with a claim, or nothing. ARGV[1] is its epoch, and ARGV[2] and ARGV[3] are the log
-- index and the store version that Redis has confirmed to it.
local function fault()
  if epoch ~= ARGV[1] then
    return 'epoch'
  elseif tonumber(index) < tonumber(ARGV[2]) or tonumber(version) < tonumber(ARGV[3]) then
    return 'position'
  end
  return missingKey() or (not held and 'lease')
end

local function refusal(reason)
  return table.concat({'MISMATCH', reason, epoch or '0-none', index or '0', version or '0'}, ' ')
end
