-- One heartbeat on one shard: moves this process's mark, and sends an echo.
-- A mark behind the one expected shows that the server has lost writes. It is
-- then left where it is, so that the evidence survives a lost reply.
local expected, now, channel, echo, events = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4], ARGV[5]

local found = redis.call('GET', KEYS[1]) or '0'
local mark = found
if tonumber(found) >= expected and tonumber(found) < tonumber(now) then
  mark = now
end
redis.call('DEL', KEYS[1]) -- a full server allows a SET after this, and a replica refuses it
redis.call('SET', KEYS[1], mark, 'EX', 3600)

local sent = redis.pcall('PUBLISH', channel, echo)
if type(sent) == 'number' and events ~= '' then
  sent = redis.pcall('PUBLISH', events, '')
end
return {tonumber(found), type(sent) == 'number' and 1 or 0}
