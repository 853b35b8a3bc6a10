-- Ends a claim's lease if the claim is still the last. Returns whether Redis has all that it confirmed.
if epoch ~= ARGV[1] then
  return 0
end
redis.call('HSET', KEYS[1], 'expires', '0')
return (fault() or 'lease') == 'lease' and 1 or 0
