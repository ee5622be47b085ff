-- Invalidates the key in every version, and tells the fleet in the same step.
-- With a token it also takes the lease, for the fill that completes a Set.
-- DEL comes first because a full server then allows the rest.
local channel, message, token, generation = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local leaseMs, lagMs = tonumber(ARGV[5]), tonumber(ARGV[6])

redis.call('DEL', key)
local now, ms = 0, 0
if token ~= '' or lagMs > 0 then
  now = time()
  if lagMs > 0 then
    redis.call('HSET', key, 'lag', int(now + lagMs * 1000))
    ms = lagMs
  end
  if token ~= '' then
    redis.call('HSET', key, 'lease', token .. ' ' .. generation .. ' ' .. int(now + leaseMs * 1000))
    ms = math.max(ms, leaseMs)
  end
  redis.call('PEXPIRE', key, int(ms))
end
redis.call('PUBLISH', channel, message)
return {now}
