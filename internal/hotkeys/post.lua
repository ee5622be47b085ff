-- Adds a post to the board, which keeps the last 16 for a day.
if type(redis.pcall('LLEN', KEYS[1])) ~= 'number' then -- not a list: repair it
  redis.call('DEL', KEYS[1])
end
redis.call('LPUSH', KEYS[1], ARGV[1])
redis.call('LTRIM', KEYS[1], 0, 15)
redis.call('EXPIRE', KEYS[1], 24 * 3600)
return {1}
