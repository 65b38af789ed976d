-- What time has changed in a queue. Each function works off one step of its backlog.

local jobs = require('jobs')
local queues = require('queues')
local records = require('records')
local store = require('store')

local overdue = {}

local function pop_due(key)
  local members = store.up_to(key, store.now_digits, store.STEP)
  store.write('ZREM', key, members)
  return members
end

function overdue.reclaim_leases(queue)
  local recoverable, doomed = {}, {}
  local expired = records.load(pop_due(queue.reserved))
  for _, job in ipairs(expired) do
    table.insert(jobs.is_cancelling(job) and doomed or recoverable, job)
    if job.limit then
      require('limits').vacate(job)
    end
  end
  queues.place(recoverable, 'expired')
  jobs.cancel_all(doomed)
end

function overdue.promote_delayed(queue)
  queues.place(records.load_members(pop_due(queue.delayed)), 'ready')
end

function overdue.reopen_throttled(queue)
  for _, key in ipairs(pop_due(queue.throttled)) do
    require('limits').open(queue, key)
  end
end

-- Microseconds until time alone may make a job available in one of the queues, or nil for never.
function overdue.next_change(served)
  local soonest = math.huge
  for _, queue in ipairs(served) do
    for _, key in ipairs({ queue.reserved, queue.delayed, queue.throttled }) do
      soonest = math.min(soonest, store.score_at(key, '0') or soonest)
    end
  end
  return soonest < math.huge and math.max(0, soonest - store.now) or nil
end

function overdue.hasten(names)
  local count = 0
  for _, name in ipairs(names or redis.call('ZRANGE', store.queues, '0', '-1')) do
    local delayed, room = records.queue(name).delayed, store.digits(store.STEP - count)
    local members = redis.call('ZRANGEBYSCORE', delayed, '(' .. store.now_digits, '+inf', 'LIMIT', '0', room)
    store.write('ZREM', delayed, members)
    local hastened = records.load_members(members)
    for _, job in ipairs(hastened) do
      job.due = store.now_digits
    end
    queues.enqueue(hastened)
    count = count + #members
  end
  return count
end

return overdue
