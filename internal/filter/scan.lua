-- One step of a scan. It returns nothing if the scan is not, or no longer, the caller's.
local filter, scan, upload = KEYS[1], KEYS[2], KEYS[3]
local step, token = ARGV[1], ARGV[2]
local MERGED_AT_ONCE = 1000

local function padded(text)
  return text .. string.rep(' ', HEADER - #text)
end

if step == 'register' then
  local generation, replaces, ms, channel, message = ARGV[3], ARGV[4], ARGV[5], ARGV[6], ARGV[7]
  local e = trusted(filter, tonumber(generation))
  local running = string.match(head(scan), '^1 %S+ %d+ %d+ (%S+) ')
  if (e and e.id ~= replaces) or (running == server() and redis.call('PTTL', scan) >= 0) then
    return {}
  end
  redis.call('SET', scan, padded('1 ' .. token .. ' ' .. generation .. ' ' .. int(time()) .. ' ' .. server() .. ' ' .. promotion()), 'PX', ms)
  redis.call('PUBLISH', channel, message) -- tells writers that the cache has a filter
  return {1}
end

local registration, holder, promoted = string.match(head(scan), '^(1 (%S+) %d+ %d+ %S+) (%x*)')
if holder ~= token then
  return {}
end

if step == 'extend' then
  redis.call('PEXPIRE', scan, ARGV[3])
  redis.call('PEXPIRE', upload, ARGV[3])
  return {1}
end

-- The length is checked at each step, since the upload can be evicted between two.
if step == 'append' then
  local offset = tonumber(ARGV[3])
  if offset == 0 then
    redis.call('SET', upload, padded(''), 'PX', math.max(redis.call('PTTL', scan), 1))
  elseif redis.call('STRLEN', upload) ~= HEADER + offset then
    return {}
  end
  redis.call('APPEND', upload, ARGV[4])
  return {1}
end

-- Merges some of the written keys, and returns how many have been. Once all are,
-- the upload becomes the filter, and this returns -1.
local size, hashes, merged, channel, message = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6], ARGV[7]
if redis.call('STRLEN', upload) ~= HEADER + size / 8 then
  return {}
end
local written = (redis.call('STRLEN', scan) - HEADER) / DIGEST
local upTo = math.min(written, merged + MERGED_AT_ONCE)
for i = merged, upTo - 1 do
  local from = HEADER + i * DIGEST
  set(upload, size, hashes, redis.call('GETRANGE', scan, int(from), int(from + DIGEST - 1)))
end
if upTo < written then
  return {upTo}
end
redis.call('SETRANGE', upload, 0, padded(registration .. ' ' .. ARGV[3] .. ' ' .. ARGV[4] .. ' ' .. int(time()) .. ' ' .. promoted))
redis.call('RENAME', upload, filter)
redis.call('EXPIRE', filter, DAY)
redis.call('DEL', scan)
redis.call('PUBLISH', channel, message)
return {-1}
