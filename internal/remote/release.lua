-- A batch script. For each key it ends the lease and stores nothing. If the load found
-- something that is not to be cached, the value before it is out of date and goes too.
local headerField, valueField, channel = ARGV[1], ARGV[2], ARGV[3]

return eachKey(0, 3, 3, function(key, holder, message, dropValue)
  local fields = redis.call('HMGET', key, 'lease', 'waited')
  if not holds(fields[1], holder) then
    return 0
  end
  if dropValue == '1' then
    redis.call('HDEL', key, headerField, valueField)
  end
  redis.call('HDEL', key, 'lease', 'waited')
  if fields[2] then
    redis.call('PUBLISH', channel, message)
  end
  return 1
end)
