-- Put before every script.

-- Lua would print a large number as 1.79e+15.
local function int(n)
  return string.format('%.0f', n)
end

-- The server's time in milliseconds, for a service whose scripts may not call TIME. It is when
-- a key expires, less how long that key has left. One that does not expire is made to for a moment.
local function timeByExpiry(key)
  local FAR = 8000000000000
  local expiry = redis.call('PEXPIRETIME', key)
  if expiry < 0 then
    redis.call('PEXPIREAT', key, int(FAR)) -- a full server allows a SET after this
  end
  if expiry == -2 then
    redis.call('SET', key, '', 'PXAT', int(FAR))
  end
  local now = (expiry < 0 and FAR or expiry) - redis.call('PTTL', key)
  if expiry == -2 then
    redis.call('DEL', key)
  elseif expiry == -1 then
    redis.call('PERSIST', key)
  end
  return now
end

-- The server's time, in microseconds.
local function time()
  local t = redis.pcall('TIME')
  if t and t[1] then
    return t[1] * 1000000 + t[2]
  end
  return timeByExpiry(KEYS[1]) * 1000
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

