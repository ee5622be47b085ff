-- Returns {now, began, the last number, the last stamp, a page of entries, whether the journal has
-- replaced another}, and makes a delivery that is due. The page is empty if the entry that it
-- would begin with is gone. knownBegan is that of the journal that the caller last read, or 0.
local after, age, bucket, knownBegan = tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5], ARGV[6]
local AT_END, FROM_AGE = -1, -2
local PAGE_BYTES, AT_ONCE = 256 * 1024, 32

local now = time()
redis.call('EXPIRE', journal, JOURNAL_SECONDS) -- a full server allows the rest after this
local number, stamp, size, held, busy, rest = openJournal(now)
local nowBusy = held ~= '0' and deliver(now, held, busy, '')
if nowBusy then
  held, busy = '0', nowBusy
end
if bucket ~= '' then
  rest = string.gsub(rest, ' ' .. bucket .. '=%d+', '') .. ' ' .. bucket .. '=' .. int(now)
end
-- Once Redis has been emptied, only a process from before can tell new ones that there were writes.
local began, successor = string.match(rest, '^%d+'), string.find(rest, ' successor=', 1, true)
local reveals = not successor and knownBegan ~= '0' and knownBegan ~= began
if reveals then
  rest = rest .. ' successor=' .. int(now)
end
if nowBusy or reveals or bucket ~= '' then
  redis.call('LSET', journal, '-1', headText(number, stamp, size, held, busy, rest))
end
number = tonumber(number)

-- Where an entry is in the list, counted from its end.
local function indexOf(entry)
  return int(entry - number - 2)
end

-- The number of the last entry that is gone, or older than the given time.
local function lastBefore(limit, lastGone)
  local low, high = lastGone, number
  while low < high do
    local middle = math.ceil((low + high) / 2)
    local at = tonumber(string.match(redis.call('LINDEX', journal, indexOf(middle)), '^%d+ %d+ (%d+) ') or '0')
    if at < limit then
      low = middle
    else
      high = middle - 1
    end
  end
  return low
end

local page, bytes = {}, 0
if after ~= AT_END and after < number then
  local lastGone = number - (redis.call('LLEN', journal) - 1)
  if after == FROM_AGE then
    after = lastBefore(now - age, lastGone)
  end
  while after >= lastGone and after < number and bytes < PAGE_BYTES do
    for _, entry in ipairs(redis.call('LRANGE', journal, indexOf(after + 1), indexOf(math.min(after + AT_ONCE, number)))) do
      if bytes < PAGE_BYTES then
        page[#page + 1], bytes, after = entry, bytes + #entry, after + 1
      end
    end
  end
end
return {now, tonumber(began), number, tonumber(stamp), table.concat(page), (successor or reveals) and 1 or 0}
