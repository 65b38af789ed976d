-- Reservations that are held: confirming them, renewing them, and what follows when their worker is gone.

local cancelling = require('cancelling')
local json = require('json')
local queues = require('queues')
local records = require('records')
local store = require('store')
local tokens = require('tokens')

local call = redis.call

local MAX_SEARCHED = 20 * store.MAX_PER_SCRIPT -- reservations that one script looks through for a worker's

local WORKER_LOST = { error_type = '"WorkerLost"', message = '"worker lost: it died or froze during this try"' }

local leases = {}

-- Confirms jobs that were reserved ahead and are about to start. Returns the ids of those that must not start.
function leases.confirm(ids, given_tokens)
  local held, tries, unconfirmed, token_of = tokens.verify(ids, given_tokens, given_tokens)
  local cleared = {}
  for _, job in ipairs(held) do
    if cancelling.is_cancelled(job) then
      unconfirmed[#unconfirmed + 1] = job.id
    else
      cleared[#cleared + 1] = job.id
      cleared[#cleared + 1] = token_of[job.id] .. tokens.encode(tokens.updated(tries[job.id], { is_starting = true }))
    end
  end
  store.write('HSET', store.tokens, cleared)
  return unconfirmed
end

-- Each of `reports` has a job's `token`, and may have how long it `waited` and its `progress`.
function leases.report(ids, given_tokens, reports)
  local held, tries, _, report_of = tokens.verify(ids, given_tokens, reports)
  local entries = {}
  for index, job in ipairs(held) do
    local report = report_of[job.id]
    entries[2 * index - 1] = job.id
    entries[2 * index] = report.token .. tokens.encode(tokens.updated(tries[job.id], report))
  end
  store.write('HSET', store.tokens, entries)
  return #held
end

-- Extends leases, and says which jobs are lost, cancelled or interrupted. With no `lease`, it extends nothing.
function leases.renew(ids, given_tokens, lease)
  local held, _, lost = tokens.verify(ids, given_tokens)
  local lease_end, cancelled, interrupted = lease and store.after(lease), {}, {}
  for _, job in ipairs(held) do
    local was_put_back = lease and call('ZADD', job.queue.reserved, lease_end, job.id) == 1
    if was_put_back then
      queues.leave_line(job)
    end
    if cancelling.is_in_cancelled_composition(job) then
      cancelled[#cancelled + 1] = job.id
    end
    if cancelling.is_interrupted(job) then
      interrupted[#interrupted + 1] = job.id
    end
  end
  if lease then
    require('expiry').watch(held)
  end
  return json.object({
    lost = json.array(lost),
    cancelled = json.array(cancelled),
    interrupted = json.array(interrupted),
    lease_until = json.seconds(lease_end),
  })
end

-- Counts an expired job's try as lost, without saving the job. Returns its tries so far.
--
-- A job that has been lost before starts only once it is confirmed. So if it is still unconfirmed, it has not
-- run, and gets its try back. For the first loss only the worker can tell, by the job's number of tries.
function leases.count_lost(job)
  local try, tries = tokens.tries_of({ job })[job.id], require('tries')
  local lost, attempts = records.field(job, 'lost'), job.attempts + 1
  if try.is_unconfirmed and lost then
    return job.attempts
  end
  records.set_field(job, 'lost', store.digits((lost or 0) + 1))
  if try.is_unconfirmed then
    records.set_field(job, 'unconfirmed_try', store.digits(attempts))
  end
  tries.add_error(job, attempts, WORKER_LOST, try)
  job.fields = tries.fields_after(job, try)
  return attempts
end

-- The jobs that a worker holds in some queues, from any exchange unless `number` is given.
local function held_by(worker, names, number)
  local ids = {}
  for _, queue in ipairs(queues.among(names)) do
    if #ids == MAX_SEARCHED then
      break
    end
    -- The newest leases first, since an exchange is undone soon after it was made.
    for _, id in ipairs(store.newest(queue.reserved, MAX_SEARCHED - #ids, 0)) do
      ids[#ids + 1] = id
    end
  end
  local held, name = {}, cjson.encode(worker)
  for index, entry in ipairs(store.read(store.tokens, ids)) do
    local try = entry:find(name, 1, true) and tokens.parse(entry)
    if try and try.worker == name and (not number or tonumber(try.number) == number) then
      held[#held + 1] = ids[index]
    end
  end
  return records.load(held)
end

local function release(held, refund_of)
  local outcomes = {}
  for _, job in ipairs(held) do
    outcomes[job.id] = { action = 'release', delay = 0, refund = refund_of(job) }
  end
  require('settling').apply(held, outcomes, tokens.tries_of(held))
  return #held
end

function leases.undo_exchange(worker, number, names)
  return release(held_by(worker, names, number), function()
    return 1
  end)
end

function leases.expire_worker(worker, names)
  require('workers').delete({ worker })
  local held = held_by(worker, names)
  for _, job in ipairs(held) do
    call('ZADD', job.queue.reserved, store.now_digits, job.id)
    store.wake(job.queue.channel)
  end
  require('expiry').watch(held)
  return #held
end

-- Finds expired leases in any queue, which removes the jobs that are cancelled. Returns how many it removed.
local function reclaim_everywhere(limit)
  local removed, budget = 0, store.MAX_PER_SCRIPT
  for _, name in ipairs(call('ZRANDMEMBER', store.queues, store.MAX_PER_SCRIPT)) do
    repeat
      local found, cancelled = require('overdue').reclaim_leases(records.queue(name), math.min(budget, limit - removed))
      removed, budget = removed + cancelled, budget - found
    until found == 0
  end
  return removed
end

-- Handles the expired leases that hold others up: those of cancelled jobs, and of jobs with a limit's slot. Reserving
-- would do that too, but their queue may be paused or have no worker.
function leases.collect_expired(limit, recover_until)
  if not store.may_recover(recover_until) then
    return 0
  end
  local removed, holders = reclaim_everywhere(limit), {}
  local ids = call('SPOP', store.expired_slots, math.min(limit - removed, store.MAX_PER_SCRIPT))
  for _, job in ipairs(records.load(ids)) do
    if not queues.has_live_lease(job) then -- it may have been renewed since
      holders[#holders + 1] = job
    end
  end
  return removed + release(holders, function(job)
    return job.attempts + 1 - leases.count_lost(job)
  end)
end

return leases
