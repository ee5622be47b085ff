-- A batch script. It empties each key's record.
local now = time()

return eachKey(now, 0, 3, function(key, holder, leaseMs, lagMs)
  emptyRecord(key, now, holder, tonumber(leaseMs), tonumber(lagMs))
  return 1
end)
