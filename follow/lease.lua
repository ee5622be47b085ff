-- Reads a follower's record, and takes, renews or gives up its lease. docs/formats.md has the fields.
-- Returns {now, 1 if the caller holds the lease, the other holder or '', rules, checkpoint, current, problem,
-- the microseconds that another's lease had left}.
local key, me, action, leaseMs = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3])
local rules, replaces, checkpoint, current, problem = ARGV[4], ARGV[5], ARGV[6], ARGV[7], ARGV[8]

local now = time()
local f = redis.pcall('HMGET', key, 'holder', 'until', 'rules', 'checkpoint', 'current', 'problem')
if not f or f.err then -- not a hash: repair it
  redis.call('DEL', key)
  f = {}
end
local holder = f[1] or me
local held = holder ~= me and (tonumber(f[2] or '') or 0) > now

-- Only a claim takes the record from another process. That one may have moved the checkpoint,
-- so a process that has lost the lease must not go on from its own.
local granted = action ~= 'look' and holder == me or action == 'claim' and (not held or holder == replaces)
if granted then
  local month = 30 * 24 * 3600
  redis.call('EXPIRE', key, month) -- a full server allows an HSET after this
  redis.call('HSET', key, 'holder', me, 'until', action == 'resign' and '0' or int(now + leaseMs * 1000), 'rules', rules)
  if action ~= 'claim' then
    redis.call('HSET', key, 'problem', problem)
  end
  if checkpoint ~= '' then
    redis.call('HSET', key, 'checkpoint', checkpoint, 'current', current)
  end
  redis.call('EXPIRE', key, month)
end
return {now, granted and 1 or 0, held and not granted and holder or '', f[3] or '', f[4] or '', tonumber(f[5] or '') or 0, f[6] or '',
  held and tonumber(f[2]) - now or 0}
