-- Jobs that must start by a time, which is their named field `expires`.
--
-- The `expiring` set scores each by when to check it: at its expiry, or at the end of its lease if it was running then.

local queues = require('queues')
local records = require('records')
local store = require('store')

local call = redis.call

local expiry = {}

-- Adds jobs to `expiring`. Call it when a job is enqueued, and when its lease may have been shortened.
function expiry.watch(jobs)
  local entries = {}
  for _, job in ipairs(jobs) do
    local expires = records.field(job, 'expires')
    if expires then
      entries[#entries + 1], entries[#entries + 2] = expires, job.id
    end
  end
  store.write('ZADD', store.expiring, entries)
end

-- Ends a job that is past its expiry and has no live lease, so that its key is free. Returns whether it did.
function expiry.end_if_past(id)
  local job = records.load({ id })[1]
  local is_over = job and records.is_past_expiry(job) and not queues.has_live_lease(job)
  if is_over then
    require('endings').expire({ job })
  end
  return is_over
end

-- Ends up to `limit` jobs that are past their expiry, and returns how many. It skips a bounded number of running
-- jobs. Without `may_recover`, a job whose lease has expired counts as running.
function expiry.end_past(limit, may_recover)
  local ended, passed, spared = 0, 0, {}
  limit = math.min(limit, 10 * store.MAX_PER_SCRIPT)
  while ended < limit and passed < store.MAX_PER_SCRIPT do
    local ids, over = store.up_to(store.expiring, store.now_digits, math.min(limit - ended, store.MAX_PER_SCRIPT)), {}
    if #ids == 0 then
      break
    end
    store.write('ZREM', store.expiring, ids)
    for _, job in ipairs(records.load(ids)) do
      if queues.has_live_lease(job) then
        call('ZADD', store.expiring, call('ZSCORE', job.queue.reserved, job.id), job.id)
      elseif may_recover or call('HEXISTS', store.tokens, job.id) == 0 then
        over[#over + 1] = job
      else
        spared[#spared + 1] = job
      end
    end
    require('endings').expire(over)
    ended, passed = ended + #over, passed + #ids - #over
  end
  expiry.watch(spared)
  return ended
end

function expiry.expire_jobs(limit, recover_until)
  return store.may_recover(recover_until) and expiry.end_past(limit, true) or 0
end

return expiry
