local MAX_BYTES = 4 * 1024 * 1024

local function format1Present()
  local left = redis.call('PTTL', KEYS[2])
  local age = sinceFormat1(left)
  return ARGV[3] == '1' or left == -2 or (age and age < FORMAT1_PRESENT_MS) or format1Subscribes(events)
end

-- Sends a message of format 1 for each item. Later processes know these by their sender.
local function tellFormat1(text)
  local kind, cache, at = string.match(text, '^(%S+) %S+ (%S*)()')
  local start = '1 ' .. (kind == 'n' and 'g' or kind) .. ' journal ' .. cache .. ' '
  while string.sub(text, at, at) == ' ' do
    local colon = string.find(text, ':', at, true)
    at = colon + 1 + tonumber(string.sub(text, at + 1, colon - 1))
    redis.call('PUBLISH', events, start .. string.sub(text, colon + 1, at - 1))
  end
end

-- Appends an entry, and delivers it unless that has to wait. It uses the first two keys and
-- five arguments. It returns {now, the entry's number, when to ask for the delivery, when a
-- load of the cache last asked for every entry}. Only the first writer who has to wait is
-- given a time to ask, and the others 0.
local function append(now)
  local bucket, text = tonumber(ARGV[4]), ARGV[5]
  local h = openJournal(now)
  local stamp = math.max(now, h.stamp + 1)
  local entry = string.format('%.0f %.0f %.0f ', h.number + 1, h.stamp, stamp) .. text

  local wait = deliveryWait(h, now)
  if wait == 0 then
    deliver(h, now, entry)
    h.delivered = h.number + 1
  elseif h.delivered < h.number then
    wait = 0
  end

  h.number, h.stamp, h.bytes = h.number + 1, stamp, h.bytes + #entry
  redis.call('LSET', journal, -1, entry)
  while h.bytes > MAX_BYTES do
    h.bytes = h.bytes - #redis.call('LPOP', journal)
  end
  redis.call('RPUSH', journal, headText(h))

  if format1Present() then
    tellFormat1(text)
  end
  return {now, h.number, wait, tonumber(string.sub(h.confirms, bucket * DIGITS + 1, (bucket + 1) * DIGITS)) or 0}
end

