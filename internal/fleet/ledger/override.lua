-- Sets or ends the override, and has every member report, which makes each of them carry
-- it. The stamp orders overrides that members bring back to a new roster.

openRoster()
local stamp = max(now, head.override and head.override.stamp + 1 or 0)
head.override = {loads = request.loads, ends = now + request.lasts, stamp = stamp}
saveRoster()
wakeAll()
return {stamp}
