-- KEYS are meta hashes. Returns the store id of each, which is empty for one that is missing.
local stores = {}
for i, key in ipairs(KEYS) do
  stores[i] = redis.call('HGET', key, 'storeId') or ''
end
return stores
