-- A batch script. It grants the lease of each key that has no record, and leaves the
-- others alone. It is for keys that are expected to have none.
local leaseMs, now = ARGV[1], time()
local deadline = ' ' .. int(now + leaseMs * 1000)
local noneExists = redis.call('EXISTS', unpack(KEYS)) == 0

return eachKey(now, 1, 1, function(key, holder)
  if not noneExists and redis.call('EXISTS', key) == 1 then
    return 0
  end
  if redis.call('HSETNX', key, 'lease', holder .. deadline) == 0 then
    return 0 -- the key came twice
  end
  redis.call('PEXPIRE', key, leaseMs)
  return 1
end)
