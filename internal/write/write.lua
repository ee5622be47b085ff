-- A whole write in one step, for a server that has all of its keys. After those of append,
-- the keys are the filter, its scan and the records.
local digests, holder, leaseMs, lagMs = ARGV[6], ARGV[7], ARGV[8], ARGV[9]
local now = time()

if holder == '' and lagMs == '0' then
  redis.call('DEL', unpack(KEYS, 5))
else
  -- include remote.EmptyLua
  for i = 5, #KEYS do
    emptyRecord(KEYS[i], now, holder, tonumber(leaseMs), tonumber(lagMs))
  end
end

local reply = append(now)
reply[5] = 0
if redis.call('EXISTS', KEYS[3], KEYS[4]) > 0 then
  -- include filter.AddLua
  local inScan = addToScan(KEYS[4], digests)
  reply[5] = (addToFilter(KEYS[3], digests) or inScan) and 1 or 0
end
return reply
