-- A whole write in one step, for a server that has all of its keys. After those of append,
-- the keys are the filter, its scan and the records.
local digests, holder, leaseMs, lagMs = ARGV[6], ARGV[7], tonumber(ARGV[8]), tonumber(ARGV[9])
local now = time()

for i = 5, #KEYS do
  emptyRecord(KEYS[i], now, holder, leaseMs, lagMs)
end
local reply = append(now)
local inScan = addToScan(KEYS[4], digests)
reply[5] = (addToFilter(KEYS[3], digests) or inScan) and 1 or 0
return reply
