-- A batch script. It extends each key's lease, and never creates one: a write may have
-- taken the lease away.
local leaseMs, now = tonumber(ARGV[1]), time()

return eachKey(now, 1, 1, function(key, holder)
  if not holds(redis.call('HGET', key, 'lease'), holder) then
    return 0
  end
  redis.call('HSET', key, 'lease', holder .. ' ' .. int(now + leaseMs * 1000))
  outlast(key, leaseMs, redis.call('PTTL', key))
  return 1
end)
