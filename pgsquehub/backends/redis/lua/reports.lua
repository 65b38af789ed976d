-- Counts and listings, at a cost that does not grow with the number of jobs.

local json = require('json')
local records = require('records')
local store = require('store')

local call, min = redis.call, math.min

local now = store.now_digits

local reports = {}

local function queue_names()
  return call('ZRANGE', store.queues, '0', '-1')
end

-- A set of places has its oldest job at the head of one of its priorities.
local function oldest_place(key)
  local oldest, after = math.huge, '-inf'
  for _ = 1, store.STEP do
    local head = call('ZRANGEBYSCORE', key, after, '+inf', 'WITHSCORES', 'LIMIT', '0', '1')
    if not head[1] then
      break
    end
    oldest, after = min(oldest, head[1]:match('^%d+')), '(' .. head[2]
  end
  return oldest
end

local function oldest_due(queue)
  local oldest = min(
    oldest_place(queue.ready),
    oldest_place(queue.expired),
    store.score_at(queue.limited, '0') or math.huge,
    store.score_at(queue.delayed, '0') or math.huge
  )
  for _, job in ipairs(records.load(store.up_to(queue.reserved, now, store.STEP))) do
    oldest = min(oldest, job.due)
  end
  return min(oldest, store.now)
end

-- A queue that is not in use has no keys.
function reports.is_in_use(queue)
  local keys = { queue.ready, queue.delayed, queue.limited, queue.reserved, queue.expired, queue.failed, queue.paused }
  return call('EXISTS', unpack(keys)) > 0
end

local function describe_queue(queue)
  local ready = call('ZCARD', queue.ready) + call('ZCARD', queue.expired) + call('ZCARD', queue.limited)
    + call('ZCOUNT', queue.delayed, '-inf', now) + call('ZCOUNT', queue.reserved, '-inf', now)
  return json.object({
    queue = json.text(queue.name),
    ready = ready,
    delayed = call('ZCOUNT', queue.delayed, '(' .. now, '+inf'),
    reserved = call('ZCOUNT', queue.reserved, '(' .. now, '+inf'),
    failed = call('ZCARD', queue.failed),
    oldest_ready_age = json.seconds(ready > 0 and store.now - oldest_due(queue)),
    paused = call('EXISTS', queue.paused) == 1,
  })
end

function reports.status()
  local rows = {}
  for _, name in ipairs(queue_names()) do
    local queue = records.queue(name)
    if reports.is_in_use(queue) then
      rows[#rows + 1] = describe_queue(queue)
    end
  end
  return json.array(rows)
end

local function by_time_then_id(one, other)
  if one.time ~= other.time then
    return one.time < other.time
  end
  return tonumber(one.id) < tonumber(other.id)
end

-- The first `limit` entries that lie in the future, among the `state` sets of some queues.
local function soonest(state, names, limit)
  local entries = {}
  for _, name in ipairs(names) do
    local last = entries[limit] and store.digits(entries[limit].time) or '+inf'
    local key = records.queue(name)[state]
    local found = call('ZRANGEBYSCORE', key, '(' .. now, last, 'WITHSCORES', 'LIMIT', '0', store.digits(limit))
    for index = 1, #found, 2 do
      entries[#entries + 1] = { id = found[index]:match('%d+'), time = tonumber(found[index + 1]) }
    end
    table.sort(entries, by_time_then_id)
    for index = #entries, limit + 1, -1 do
      entries[index] = nil
    end
  end
  return entries
end

function reports.list_jobs(state, name, limit)
  local listed, is_reserved = {}, state == 'reserved'
  for index, entry in ipairs(soonest(state, name and { name } or queue_names(), limit)) do
    local job = records.load({ entry.id })[1]
    job.time, job.lease_end = tonumber(job.due), is_reserved and entry.time
    listed[index] = job
  end
  table.sort(listed, by_time_then_id)
  for index, job in ipairs(listed) do
    listed[index] = json.object({
      id = job.id,
      job = job.name,
      queue = json.text(job.queue.name),
      priority = job.priority,
      attempts = job.attempts + (is_reserved and 1 or 0),
      due_at = json.seconds(job.due),
      lease_until = json.seconds(job.lease_end),
      composition_id = json.text(job.composition),
    })
  end
  return json.array(listed)
end

return reports
