-- These add the digests of written keys to a scan and to a filter, and report whether there
-- is one. They create neither: bits without their header would hide every other key.
local MAX_WRITES = 4194304

local function found(key)
  local left = redis.call('PTTL', key)
  if left > 0 then
    redis.call('PEXPIRE', key, left) -- changes nothing, but a full server then allows the rest
  end
  return left ~= -2
end

local function addToScan(scan, digests)
  local scanning = found(scan) and head(scan) ~= ''
  if scanning and redis.call('APPEND', scan, digests) > HEADER + MAX_WRITES * DIGEST then
    redis.call('DEL', scan)
  end
  return scanning
end

local function addToFilter(filter, digests)
  local e = found(filter) and edition(filter)
  for at = 1, e and #digests or 0, DIGEST do
    set(filter, e.size, e.hashes, string.sub(digests, at, at + DIGEST - 1))
  end
  return e
end

