-- For wrk: reads of 40 users' totals and of single orders, and one in twenty of a
-- user who does not exist. It counts the answers by status, for each kind of key.
--
-- Give wrk a thread for each connection. It does not say which request an answer is
-- for, so a thread can tell only if it has one request open.
local threads = {}
local asked
existing, absent = {}, {}

function setup(thread)
  threads[#threads + 1] = thread
  thread:set("seed", #threads)
end

function init()
  math.randomseed(seed + 65536 * wrk.port) -- or every thread would ask for the same keys
end

function request()
  local roll = math.random(100)
  asked = roll <= 5 and absent or existing
  if roll <= 5 then
    return wrk.format("GET", "/v1/order-total/u" .. math.random(2000, 9999999))
  elseif roll <= 15 then
    return wrk.format("GET", "/v1/order/" .. math.random(200))
  end
  return wrk.format("GET", "/v1/order-total/u" .. math.random(0, 39))
end

function response(status)
  asked[status] = (asked[status] or 0) + 1
end

function done()
  for _, kind in ipairs({ "existing", "absent" }) do
    local totals = {}
    for _, thread in ipairs(threads) do
      for status, count in pairs(thread:get(kind)) do
        totals[status] = (totals[status] or 0) + count
      end
    end
    for status, count in pairs(totals) do
      print(string.format("  Status %d for %s keys: %d", status, kind, count))
    end
  end
end
