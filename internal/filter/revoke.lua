-- Takes the server's name off a filter or a scan that began at least the given time ago.
-- No process of any format trusts it then.
local start, began, name = string.match(head(KEYS[1]), '^(1 %S+ %d+ (%d+) )(%S+) ')
if start and tonumber(began) <= time() - tonumber(ARGV[1]) and found(KEYS[1]) then
  redis.call('SETRANGE', KEYS[1], #start, string.rep('?', #name))
end
return {}
