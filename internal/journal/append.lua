local MAX_BYTES = 4 * 1024 * 1024

-- Sends a message of format 1 for each item. Later processes know these by their sender.
local function tellFormat1(text, formerChannel)
  local kind, cache, at = string.match(text, '^(%S+) %S+ (%S*)()')
  local start = '1 ' .. (kind == 'n' and 'g' or kind) .. ' journal ' .. cache .. ' '
  while string.sub(text, at, at) == ' ' do
    local colon = string.find(text, ':', at, true)
    at = colon + 1 + tonumber(string.sub(text, at + 1, colon - 1))
    local message = start .. string.sub(text, colon + 1, at - 1)
    redis.call('PUBLISH', events, message)
    if formerChannel ~= '' then
      redis.call('PUBLISH', formerChannel, message)
    end
  end
end

-- Appends an entry, and delivers it unless that has to wait. It uses the first two keys and five
-- arguments. A full server allows it only after another write of the same script.
--
-- It returns {now, the entry's number, when to ask for the delivery, the head's last two fields}.
-- Only the first writer who has to wait is given a time to ask, and the others 0.
local function append(now)
  local format1, formerChannel, text = ARGV[3] == '1', ARGV[4], ARGV[5]
  local last, previous, bytes, held, busy, rest = openJournal(now)
  local number, stamp = int(last + 1), int(math.max(now, previous + 1))
  local entry = number .. ' ' .. previous .. ' ' .. stamp .. ' ' .. text

  local nowBusy, wait = deliver(now, held, busy, entry)
  if nowBusy then
    held, busy, wait = '0', nowBusy, 0
  else
    held, wait = int(held + 1), held == '0' and wait or 0
  end

  redis.call('LSET', journal, '-1', entry)
  bytes = bytes + #entry
  while bytes > MAX_BYTES do
    bytes = bytes - #redis.call('LPOP', journal)
  end
  redis.call('RPUSH', journal, headText(number, stamp, int(bytes), held, busy, rest))

  if format1 or format1MayBeThere(KEYS[2], events) then
    tellFormat1(text, formerChannel)
  end
  return {now, last + 1, wait, rest}
end

