-- Invalidates the key in every version, and tells the fleet in the same step.
-- With a holder it also takes the lease, for the fill that completes a Set.
-- DEL comes first because a full server then allows the rest.
local key, channel, message, holder = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local leaseMs, lagMs = tonumber(ARGV[4]), tonumber(ARGV[5])

redis.call('DEL', key)
local now, ms = 0, 0
if holder ~= '' or lagMs > 0 then
  now = time()
  if lagMs > 0 then
    redis.call('HSET', key, 'lag', int(now + lagMs * 1000))
    ms = lagMs
  end
  if holder ~= '' then
    redis.call('HSET', key, 'lease', holder .. ' ' .. int(now + leaseMs * 1000))
    ms = math.max(ms, leaseMs)
  end
  redis.call('PEXPIRE', key, int(ms))
end
redis.call('PUBLISH', channel, message)
return {now}
