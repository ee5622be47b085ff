-- Claims the duty of repeating the writes from one time to another. It is refused if an earlier
-- claim on this server covers them all. Returns {1} if it is granted.
local first, last = tonumber(ARGV[1]), tonumber(ARGV[2])
local server = (runID() or '') .. promotion()

redis.call('EXPIRE', KEYS[1], 10) -- a full server allows a SET after this
local on, from, to = string.match(redis.call('GET', KEYS[1]) or '', '^3 (%x*) (%d+) (%d+)$')
if on == server then
  from, to = tonumber(from), tonumber(to)
  if from <= first and last <= to then
    return {0}
  elseif from <= last and first <= to then
    first, last = math.min(first, from), math.max(last, to)
  end
end
redis.call('SET', KEYS[1], '3 ' .. server .. ' ' .. int(first) .. ' ' .. int(last), 'EX', 10)
return {1}
