-- One call to the coordinator. `protocol/pages.rs` is the same logic, and says what each field means.
--
-- state         mode, epoch and the last version
-- EPOCH:PAGE    "#" is the version, and each other field is "MILLISECONDS RECORD"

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
prefix = prefix .. epoch .. ':'

local function write(change)
  local key = prefix .. change.page
  if change.if_version ~= cjson.null then
    if tonumber(redis.call('HGET', key, '#') or 0) ~= change.if_version then return 0 end
    redis.call('HSET', key, '#', redis.call('HINCRBY', state_key, 'version', 1))
  end
  for _, record in ipairs(change.records) do
    if record[2] == cjson.null then
      redis.call('HDEL', key, record[1])
    else
      redis.call('HSET', key, record[1], now .. ' ' .. record[2])
    end
  end
  if redis.call('HLEN', key) == redis.call('HEXISTS', key, '#') then
    redis.call('DEL', key)
  else
    redis.call('PEXPIRE', key, change.keep_ms)
  end
  return 1
end

local written, pages = {}, {}
for i, change in ipairs(call.writes) do written[i] = call.epoch == epoch and write(change) or 0 end
for i, page in ipairs(call.reads) do pages[i] = redis.call('HGETALL', prefix .. page) end
local inbox = redis.call('HKEYS', prefix .. call.inbox)
if #inbox > 0 then redis.call('DEL', prefix .. call.inbox) end
return { mode, epoch, now, written, pages, inbox }
