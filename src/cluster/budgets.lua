-- Vendor budgets' pages: writes each stake whose page is as its node last read it, then reads pages.
--
-- budget:NAME   "version", and for each node "milliseconds stake"

local KEEP = 3600000

local prefix, request = KEYS[1], cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local written = {}
for i, write in ipairs(request.writes) do
  local key = prefix .. 'budget:' .. write.name
  written[i] = tonumber(redis.call('HGET', key, 'version') or 0) == write.version and 1 or 0
  if written[i] == 1 then
    local stake = string.format('%.0f %s', now, write.stake)
    redis.call('HSET', key, 'version', string.format('%.0f', write.version + 1), request.node, stake)
    redis.call('PEXPIRE', key, KEEP)
  end
end

local pages = {}
for i, name in ipairs(request.reads) do
  local key = prefix .. 'budget:' .. name
  local fields, version, stakes = redis.call('HGETALL', key), 0, {}
  for j = 1, #fields, 2 do
    local at, stake = string.match(fields[j + 1], '^(%d+) ?(.*)')
    if fields[j] == 'version' then
      version = tonumber(at)
    elseif now - at > KEEP then
      redis.call('HDEL', key, fields[j])
    elseif fields[j] ~= request.node then
      stakes[#stakes + 1] = { math.max(0, now - at), stake }
    end
  end
  pages[i] = { version, stakes }
end
return { written, pages }
