-- Schedules, each a JSON object in one hash. `next_at` is a string, which cjson leaves exact.

local json = require('json')
local store = require('store')

local call = redis.call

local KEY = store.prefix .. 'schedules'
local RETIRED_SECONDS = 30 * 24 * 3600

local schedules = {}

local function load(name)
  local text = call('HGET', KEY, name)
  return text and cjson.decode(text)
end

local function load_all()
  local all = call('HVALS', KEY)
  for index, text in ipairs(all) do
    all[index] = cjson.decode(text)
  end
  return all
end

local function save(schedule)
  call('HSET', KEY, schedule.name, cjson.encode(schedule))
end

local function instant(seconds)
  return store.digits(store.micros(seconds))
end

-- Lua's own comparison follows the server's locale.
local function by_name(one, other)
  local at = 1
  while at <= #one.name and one.name:byte(at) == other.name:byte(at) do
    at = at + 1
  end
  return (one.name:byte(at) or -1) < (other.name:byte(at) or -1)
end

function schedules.declare(application, declared)
  for _, schedule in ipairs(load_all()) do
    if schedule.application == application then
      schedule.retired = true
      save(schedule)
    end
  end
  for _, schedule in ipairs(declared) do
    local old = load(schedule.name)
    local is_unchanged = old and old.cron == schedule.cron and old.timezone == schedule.timezone
    schedule.next_at = is_unchanged and old.next_at or instant(schedule.next_at)
    schedule.application, schedule.retired = application, false
    save(schedule)
  end
  return #declared
end

function schedules.list()
  local all = load_all()
  table.sort(all, by_name)
  for index, schedule in ipairs(all) do
    all[index] = json.object({
      name = json.text(schedule.name),
      cron = json.text(schedule.cron),
      timezone = json.text(schedule.timezone),
      job = json.text(schedule.job),
      queue = json.text(schedule.queue),
      next_at = json.seconds(schedule.next_at),
      retired = schedule.retired,
    })
  end
  return json.array(all)
end

function schedules.fire(name, tick, following, run)
  local schedule = load(name)
  if not schedule or schedule.next_at ~= instant(tick) or store.micros(tick) > store.now then
    return 'null'
  end
  schedule.next_at = instant(following)
  save(schedule)
  return require('jobs').store_runs({ run })[1]
end

function schedules.delete_retired()
  local count, cutoff = 0, store.now - store.micros(RETIRED_SECONDS)
  for _, schedule in ipairs(load_all()) do
    if schedule.retired and tonumber(schedule.next_at) <= cutoff then
      count = count + call('HDEL', KEY, schedule.name)
    end
  end
  return count
end

return schedules
