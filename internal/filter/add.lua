-- Adds a key to the filter and to the scan, and creates neither: bits without
-- their header would be a filter that hides every other key.
local digest, expected, channel, message = ARGV[1], ARGV[2] == '1', ARGV[3], ARGV[4]
local MAX_WRITES = 4194304

local function found(key)
  local left = redis.call('PTTL', key)
  if left > 0 then
    redis.call('PEXPIRE', key, left) -- changes nothing, but a full server then allows the rest
  end
  return left ~= -2
end

local e = found(filter) and edition()
if e then
  set(filter, e.size, e.hashes, digest)
end
local scanning = found(scan) and head(scan) ~= ''
if scanning and redis.call('APPEND', scan, digest) > HEADER + MAX_WRITES * DIGEST then
  redis.call('DEL', scan)
end
if e or scanning or expected then
  redis.call('PUBLISH', channel, message)
end
return {(e or scanning) and 1 or 0}
