-- For wrk, with one thread: reads of 40 users' totals and of single orders, and one in
-- twenty of a user who does not exist. Its argument is the seconds for which it reads.
--
-- wrk does not say which request an answer is for. So this counts the reads of each
-- kind, lets all of them end, and compares that with the answers of 200 and 404.
local thread, stop_at, checked
local open = 0
statuses, existing, absent = {}, 0, 0

function setup(only)
  thread = only
end

function init(args)
  stop_at = os.time() + tonumber(args[1])
end

function request()
  if not checked then -- wrk only parses the first request, and does not send it
    checked = true
    return wrk.format("GET", "/healthz")
  elseif os.time() > stop_at then
    if open == 0 then
      print("Every read was answered")
      io.flush()
      open = -1 -- so that it is said once
    end
    return "" -- which leaves the connection idle
  end

  open = open + 1
  local roll = math.random(100)
  if roll <= 5 then
    absent = absent + 1
    return wrk.format("GET", "/v1/order-total/u" .. math.random(2000, 9999999))
  end
  existing = existing + 1
  if roll <= 15 then
    return wrk.format("GET", "/v1/order/" .. math.random(200))
  end
  return wrk.format("GET", "/v1/order-total/u" .. math.random(0, 39))
end

function response(status)
  open = open - 1
  statuses[status] = (statuses[status] or 0) + 1
end

function done()
  local counts = thread:get("statuses")
  for status, count in pairs(counts) do
    print(string.format("  Status %d: %d", status, count))
  end
  local found, not_found = counts[200] or 0, counts[404] or 0
  print(string.format("  Existing keys: %d got 200, and %d did not", found, thread:get("existing") - found))
  print(string.format("  Absent keys: %d got 404, and %d did not", not_found, thread:get("absent") - not_found))
end
