-- Returns {now, began, the last number, the last stamp, a page of entries}, and makes a
-- delivery that is due. The page is empty if the entry that it would begin with is gone.
local after, age, bucket = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local AT_END, FROM_AGE = -1, -2
local PAGE_BYTES, AT_ONCE = 256 * 1024, 32

local now = time()
local h = openJournal(now)
local changed = false
if h.delivered < h.number and deliveryWait(h, now) == 0 then
  deliver(h, now, '')
  h.delivered, changed = h.number, true
end
if bucket >= 0 then
  h.confirms = string.sub(h.confirms, 1, bucket * DIGITS) .. string.format('%016.0f', now) .. string.sub(h.confirms, (bucket + 1) * DIGITS + 1)
  changed = true
end
if changed then
  redis.call('LSET', journal, -1, headText(h))
end

-- The number of the last entry that is gone, or older than the given time.
local function lastBefore(limit, lastGone)
  local low, high = lastGone, h.number
  while low < high do
    local middle = math.ceil((low + high) / 2)
    local stamp = tonumber(string.match(redis.call('LINDEX', journal, indexOf(h, middle)), '^%d+ %d+ (%d+) ') or '0')
    if stamp < limit then
      low = middle
    else
      high = middle - 1
    end
  end
  return low
end

local page, bytes = {}, 0
if after ~= AT_END and after < h.number then
  local lastGone = h.number - (redis.call('LLEN', journal) - 1)
  if after == FROM_AGE then
    after = lastBefore(now - age, lastGone)
  end
  while after >= lastGone and after < h.number and bytes < PAGE_BYTES do
    for _, entry in ipairs(redis.call('LRANGE', journal, indexOf(h, after + 1), indexOf(h, math.min(after + AT_ONCE, h.number)))) do
      if bytes < PAGE_BYTES then
        page[#page + 1], bytes, after = entry, bytes + #entry, after + 1
      end
    end
  end
end
return {now, h.began, h.number, h.stamp, table.concat(page)}
