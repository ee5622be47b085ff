-- A batch script. For each key it returns a fresh value, or else grants the lease, or
-- else signs up to hear from the lease's holder. A holder with an empty token is
-- granted nothing, and only looks.
local headerField, valueField, leaseMs = ARGV[1], ARGV[2], ARGV[3]
local now = time()
local deadline = ' ' .. int(now + leaseMs * 1000)
local NEW_RECORD = 1 -- the usual reply, and so the shortest

-- rejected is a header that the caller has read already and cannot use: its value is
-- due for a refresh, or does not decode.
return eachKey(now, 3, 2, function(key, holder, rejected)
  local onlyLooks = string.sub(holder, 1, 1) == ' '
  local left, lag = not onlyLooks and redis.call('PTTL', key), nil
  if left ~= -2 then
    local fields = redis.pcall('HMGET', key, headerField, 'lease', 'lag')
    if not fields or fields.err then -- not a hash: repair it
      redis.call('DEL', key)
      left, fields = -2, {}
    end
    local header, lease = fields[1], fields[2]
    local generation = tonumber(string.match(holder, '%d+$'))
    lag = fields[3]

    if header and header ~= rejected then
      local written, fresh = times(header)
      if written and (written >= generation or written == 0) and fresh > now then -- 0: it has tags, and the caller decides
        return {'value', header, redis.call('HGET', key, valueField) or ''}
      end
    end

    -- A lease of an earlier generation protects a load that nobody wants.
    local leased, ends = string.match(lease or '', ' (%d+) (%d+)$')
    if leased and tonumber(leased) >= generation and tonumber(ends) > now then
      redis.call('HSET', key, 'waited', '1')
      return {'held', tonumber(ends)}
    end
  end

  if onlyLooks then
    return {'free'}
  end
  redis.call('HSET', key, 'lease', holder .. deadline)
  if left == -2 then
    redis.call('PEXPIRE', key, leaseMs)
    return NEW_RECORD
  end
  outlast(key, tonumber(leaseMs), left)
  return {'won', tonumber(lag or '0') or 0}
end)
