-- For wrk: reads of 40 users' totals and of single orders, and one in twenty of a
-- user who does not exist. It counts the answers by status.
local threads = {}
statuses = {}

function setup(thread)
  threads[#threads + 1] = thread
end

function request()
  local roll = math.random(100)
  if roll <= 5 then
    return wrk.format("GET", "/v1/order-total/u" .. math.random(2000, 9999999))
  elseif roll <= 15 then
    return wrk.format("GET", "/v1/order/" .. math.random(200))
  end
  return wrk.format("GET", "/v1/order-total/u" .. math.random(0, 39))
end

function response(status)
  statuses[status] = (statuses[status] or 0) + 1
end

function done()
  for _, thread in ipairs(threads) do
    for status, count in pairs(thread:get("statuses")) do
      print(string.format("  Status %d: %d", status, count))
    end
  end
end
