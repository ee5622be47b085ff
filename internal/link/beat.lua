-- One heartbeat on one shard: moves this process's mark, and sends an echo.
-- A mark behind the one expected shows that the server has lost writes. It is
-- then left where it is, so that the evidence survives a lost reply.
-- Returns {mark found, whether it could publish, server, age of levee's data or -1}.
local mark, since = KEYS[1], KEYS[2]
local expected, now, known, channel, echo, events = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]

redis.call('EXPIRE', mark, 3600) -- a full server allows a SET after this, and a replica refuses it
local server = runID() or ''

local found = tonumber(redis.call('GET', mark) or '0') or 0
if found == 0 and server ~= '' and server == known then
  found = expected -- it was evicted: a server that has run all along has undone nothing
end
redis.call('SET', mark, (found >= expected and found < tonumber(now)) and now or int(found), 'EX', 3600)

-- If levee's data began on this very server, it holds nothing from before then.
local serverTime, age, month = time(), -1, 30 * 24 * 3600
local first, began = string.match(redis.call('GET', since) or '', '^1 (%x*) (%d+)$')
if first then
  redis.call('EXPIRE', since, month)
else
  first, began = server, serverTime
  redis.call('SET', since, '1 ' .. server .. ' ' .. int(serverTime), 'EX', month)
end
if server ~= '' and first == server then
  age = math.max(serverTime - tonumber(began), 0)
end

local sent = redis.pcall('PUBLISH', channel, echo)
-- Every process hears a test of the right to publish. When a large fleet connects at once, those
-- tests alone would fill the server, so the ACL is asked instead where Redis allows that.
if type(sent) == 'number' and events ~= '' and not (redis.acl_check_cmd and redis.acl_check_cmd('PUBLISH', events, '')) then
  sent = redis.pcall('PUBLISH', events, '')
end
return {found, type(sent) == 'number' and 1 or 0, server, age}
