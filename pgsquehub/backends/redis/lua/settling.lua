-- What a worker says of its reservations. Nothing changes without the current token.

local jobs = require('jobs')
local queues = require('queues')
local records = require('records')
local store = require('store')

local settling = {}

-- Gives the jobs still held, the index at which each id was given, and the ids refused.
local function fence(ids, tokens)
  local current = store.read(store.tokens, ids)
  local held, indexes, stale = store.list(), {}, {}
  for index = 1, #ids do
    local id = ids[index]
    if current[index] == tokens[index] and not indexes[id] then
      held[#held + 1], indexes[id] = id, index
    else
      stale[#stale + 1] = id
    end
  end
  return records.load(held), indexes, stale
end

local function release(released, outcomes)
  queues.withdraw(released)
  local ids = {}
  for index, job in ipairs(released) do
    local outcome = outcomes[job.id]
    local unknown_since = outcome.unknown and (job.unknown_since or store.now_digits)
    records.revise(job, job.attempts + (outcome.refund and 0 or 1), unknown_since)
    if outcome.delay > 0 then
      job.due = store.after(outcome.delay)
    end
    ids[index] = job.id
  end
  store.write('HDEL', store.tokens, ids)
  queues.enqueue(released)
end

-- `details` maps an index of `ids` to its outcome. Those without one are simply acknowledged.
function settling.settle(ids, tokens, details)
  local held, indexes, stale = fence(ids, tokens)
  if not next(details) then
    jobs.remove(held, {})
    return stale
  end
  local ended, endings, released, outcomes = {}, {}, {}, {}
  for _, job in ipairs(held) do
    local outcome = details[indexes[job.id]]
    local action = outcome and outcome.action
    if action == 'release' and not jobs.is_cancelling(job) then
      released[#released + 1], outcomes[job.id] = job, outcome
    else
      ended[#ended + 1] = job
      if action == 'ack' then
        jobs.keep_result(job.id, outcome.result, outcome.seconds)
      elseif action == 'fail' then
        endings[job.id] = 'failed'
        if outcome.refund then
          records.revise(job, job.attempts - 1, job.unknown_since)
        end
        require('failed').record(job, outcome.error)
      elseif action then
        endings[job.id] = 'cancelled'
      end
    end
  end
  release(released, outcomes)
  jobs.remove(ended, endings)
  return stale
end

function settling.renew(ids, tokens, lease)
  local held, _, lost = fence(ids, tokens)
  local lease_end, cancelled = store.after(lease), {}
  for _, job in ipairs(held) do
    local was_put_back = redis.call('ZADD', job.queue.reserved, lease_end, job.id) == 1
    if was_put_back then
      queues.leave_line(job)
    end
    if jobs.is_cancelling(job) then
      cancelled[#cancelled + 1] = job.id
    end
  end
  return '{"lost":[' .. table.concat(lost, ',') .. '],"cancelled":[' .. table.concat(cancelled, ',') .. ']}'
end

return settling
