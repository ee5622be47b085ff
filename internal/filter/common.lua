-- Put before every script of this package. The keys are strings on one slot:
--   filter  a header, "1 id generation began server size hashes ended promotion", then the bits
--   scan    a header, "1 id generation began server promotion", then the digest of each key written since
--   upload  the next filter, until it is whole
-- A header is padded with spaces. Times are this server's, in microseconds.
local HEADER, DIGEST, DAY = 160, 20, 24 * 3600

local function head(key)
  local text = redis.pcall('GETRANGE', key, 0, HEADER - 1)
  return type(text) == 'string' and text or ''
end

-- The filter's header, if it can be read and has all its bits.
local function edition(filter)
  local id, generation, began, server, size, hashes, ended, promoted =
    string.match(head(filter), '^1 (%S+) (%d+) (%d+) (%S+) (%d+) (%d+) (%d+) (%x*)')
  size, hashes = tonumber(size or '0'), tonumber(hashes or '0')
  if size > 0 and size % 64 == 0 and hashes <= 64 and redis.call('STRLEN', filter) == HEADER + size / 8 then
    return {id = id, generation = tonumber(generation), began = tonumber(began), server = server,
      size = size, hashes = hashes, ended = tonumber(ended), promotion = promoted}
  end
end

-- This server, as a header names it. A filter from another one is not trusted: what a
-- restart or a failover hands on may lack the last writes, and their writers may be gone.
-- The same goes for this server's own filter, if it has been a replica since. A server
-- keeps its run_id through a demotion, so only the promotion shows that.
local function server()
  return runID() or '-'
end

local function trusted(filter, generation)
  local e = edition(filter)
  return e and e.generation >= generation and e.server == server() and e.promotion == promotion() and e
end

local function set(key, size, hashes, digest)
  local start, step = tonumber(string.sub(digest, 1, 10)), tonumber(string.sub(digest, 11, 20))
  for i = 0, hashes - 1 do
    redis.call('SETBIT', key, int(HEADER * 8 + (start + i * step + i * i * i) % size), 1)
  end
end

