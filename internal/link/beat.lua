-- One heartbeat on one shard: moves this process's mark, and sends an echo unless it is ''.
-- A mark behind the one expected shows that the server has lost writes. It is
-- then left where it is, so that the evidence survives a lost reply.
-- Returns {mark found, whether it could publish, run_id, last promotion}.
local mark = KEYS[1]
local expected, now, known, channel, echo, events = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]

redis.call('EXPIRE', mark, 3600) -- a full server allows a SET after this, and a replica refuses it
local server, promoted = runID() or '', promotion()

local found = tonumber(redis.call('GET', mark) or '0') or 0
if found == 0 and server ~= '' and server .. promoted == known then
  found = expected -- it was evicted: a server that has been the master all along has undone nothing
end
redis.call('SET', mark, (found >= expected and found < tonumber(now)) and now or int(found), 'EX', 3600)

local sent = echo == '' and 0 or redis.pcall('PUBLISH', channel, echo)
-- Every process hears a test of the right to publish. When a large fleet connects at once, those
-- tests alone would fill the server, so the ACL is asked instead where Redis allows that.
if type(sent) == 'number' and events ~= '' and not (redis.acl_check_cmd and redis.acl_check_cmd('PUBLISH', events, '')) then
  sent = redis.pcall('PUBLISH', events, '')
end
return {found, type(sent) == 'number' and 1 or 0, server, promoted}
