-- One call to the coordinator. `protocol/pages.rs` is the same logic, and says what each field means.
--
-- state         mode, epoch and the last version
-- page:NAME     "@" is its epoch, "#" its version, and each other field is "MILLISECONDS RECORD"

local prefix, call = KEYS[1], cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = string.format('%.0f', clock[1] * 1000 + math.floor(clock[2] / 1000))

local state_key = prefix .. 'state'
local state = redis.call('HMGET', state_key, 'mode', 'epoch')
local mode, epoch = tonumber(state[1]) or 0, state[2]
if not epoch or call.resets or call.mode > mode then
  mode, epoch = math.max(mode, call.mode), call.proposed_epoch
  redis.call('HSET', state_key, 'mode', mode, 'epoch', epoch, 'version', 0)
end
redis.call('PEXPIRE', state_key, call.epoch_kept_ms)

-- What an earlier epoch left under a page's name is deleted on its first use in this one.
local function key_of(page)
  local key = prefix .. 'page:' .. page
  local written_in = redis.call('HGET', key, '@')
  if written_in and written_in ~= epoch then redis.call('DEL', key) end
  return key
end

local function write(change)
  local key = key_of(change.page)
  local version = tonumber(redis.call('HGET', key, '#') or 0)
  if change.if_version ~= cjson.null then
    if version ~= change.if_version then return 0 end
    version = redis.call('HINCRBY', state_key, 'version', 1)
  end
  redis.call('HSET', key, '@', epoch, '#', version)
  for _, record in ipairs(change.records) do
    if record[2] == cjson.null then
      redis.call('HDEL', key, record[1])
    else
      redis.call('HSET', key, record[1], now .. ' ' .. record[2])
    end
  end
  redis.call('PEXPIRE', key, redis.call('HLEN', key) > 2 and change.keep_ms or 0)
  return 1
end

local written, pages = {}, {}
for i, change in ipairs(call.writes) do written[i] = call.epoch == epoch and write(change) or 0 end
for i, page in ipairs(call.reads) do pages[i] = redis.call('HGETALL', key_of(page)) end
local inbox_key = key_of(call.inbox)
local inbox = redis.call('HGETALL', inbox_key)
if #inbox > 0 then redis.call('DEL', inbox_key) end
return { mode, epoch, now, written, pages, inbox }
