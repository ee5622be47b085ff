-- Put before every script.

-- Lua would print a large number as 1.79e+15.
local function int(n)
  return string.format('%.0f', n)
end

-- The server's time, in microseconds.
local function time()
  local t = redis.call('TIME')
  return t[1] * 1000000 + t[2]
end

-- The server's run_id, which changes each time that it starts. It is nil if the
-- user may not call INFO.
local function runID()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and string.match(info, 'run_id:(%x+)') or nil
end

-- Names the last time that this server was promoted from a replica, which keeps its run_id
-- and can still lose writes. It is '' if the server never was, or does not say.
local function promotion()
  local info = redis.pcall('INFO', 'replication')
  local id = type(info) == 'string' and string.match(info, 'master_replid2:(%x+)') or ''
  return string.find(id, '[^0]') and string.sub(id, 1, 12) or ''
end

