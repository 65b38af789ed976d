-- Takes jobs from queues for a worker's demand, and gives each a token and a lease.

local buckets = require('buckets')
local queues = require('queues')
local records = require('records')
local store = require('store')
local tokens = require('tokens')

local call, format = redis.call, string.format

local LARGEST_PAYLOAD = 60000 -- bytes, under the default limit

local reserving = {}

local function member(name, value)
  return value and ',"' .. name .. '":' .. value or ''
end

-- Returns the part of a reservation's JSON that follows its id and token.
local function describe(job)
  local extras = member('options', job.options)
    .. member('composition_id', job.composition and '"' .. job.composition .. '"')
    .. member('limited', job.limit and 'true')
    .. member('unknown_for', job.unknown_since and require('json').seconds(store.now - job.unknown_since))
  if job.fields then
    local expires = records.field(job, 'expires')
    extras = extras .. member('lost', records.field(job, 'lost'))
      .. member('unconfirmed_try', records.field(job, 'unconfirmed_try'))
      .. member('expires_in', expires and require('json').seconds(expires - store.now))
      .. (records.field(job, 'steps') and require('steps').extras(job) or '')
  end
  return format(',%d,', job.attempts + 1) .. job.name .. ',"' .. job.queue.name .. '"'
    .. (extras == '' and ']' or ',{' .. extras:sub(2) .. '}]')
end

-- Returns the part of an entry in `tokens` that follows the token.
local function new_try(demand, is_unconfirmed)
  local worker = demand.worker and cjson.encode(demand.worker)
  return tokens.encode({
    is_unconfirmed = worker and is_unconfirmed,
    start = store.now_digits,
    number = store.digits(demand.number),
    worker = worker,
  })
end

local function take_ready(queue, room)
  local last = format('%d', room - 1)
  local places = call('ZRANGE', queue.ready, '0', last)
  if #places > 0 then
    call('ZREMRANGEBYRANK', queue.ready, '0', last)
  end
  return records.load_members(places)
end

-- Wraps a function that takes jobs. The wrapper calls `finish` on those for which `is_over` holds, and takes others
-- in their place.
local function skipping(take, is_over, finish)
  return function(queue, room, allowance)
    local kept = {}
    repeat
      local over = {}
      for _, job in ipairs(take(queue, room - #kept, allowance)) do
        if is_over(job) then
          over[#over + 1], allowance.limited = job, allowance.limited + (job.limit and 1 or 0)
        else
          kept[#kept + 1] = job
        end
      end
      finish(over)
      allowance.blocked = allowance.blocked - #over
    until #over == 0 or allowance.blocked <= 0
    return kept
  end
end

-- Handles what has fallen due or expired in a queue. Returns the function that takes its jobs, or nil if it is
-- paused.
local function prepare(queue, allowance)
  if call('ZCOUNT', queue.reserved, '-inf', store.now_digits) > 0 then
    require('overdue').reclaim_leases(queue, store.MAX_PER_SCRIPT)
  end
  -- One command shows that a plain queue needs none of what follows.
  local features = call(
    'EXISTS', queue.paused, queue.delayed, queue.suspended, queue.throttled, queue.expired, queue.open,
    queue.priorities, store.expiring, store.abandoned
  )
  local first_wake = features > 0 and store.score_at(queue.suspended, '0')
  if features == 0 or features == 1 and first_wake and first_wake > store.now then
    return take_ready
  elseif call('EXISTS', queue.paused) == 1 then
    return nil
  end
  require('overdue').promote(queue.delayed)
  if first_wake and first_wake <= store.now then
    require('overdue').promote(queue.suspended)
  end
  require('overdue').reopen_throttled(queue)
  -- Expired jobs are ended first, so that they do not use up their tenants' turns.
  local has_expired_jobs = call('ZCOUNT', store.expiring, '-inf', store.now_digits) > 0
  if has_expired_jobs and not allowance.has_ended_expired then
    allowance.has_ended_expired = true
    require('expiry').end_past(store.MAX_PER_SCRIPT, allowance.may_recover)
  end
  local has_orphans = call('EXISTS', store.abandoned) == 1
  if has_orphans then
    require('gathers').cancel_abandoned()
    allowance.has_orphans = call('EXISTS', store.abandoned) == 1
  end
  local take = call('EXISTS', queue.priorities) == 1 and require('turns').take
    or call('EXISTS', queue.expired, queue.open) > 0 and require('merging').take
    or take_ready
  if has_orphans then
    take = skipping(take, require('gathers').is_orphan, require('endings').cancel)
  end
  return has_expired_jobs and skipping(take, records.is_past_expiry, require('endings').expire) or take
end

-- Returns how many jobs to take next. A payload's size is known only once it is read. So jobs are reserved ahead in
-- rounds, each too small to go far past the bytes that are left.
local function next_round(allowance, ahead)
  local fitting = math.max(0, math.ceil(allowance.bytes / LARGEST_PAYLOAD))
  return math.min(allowance.jobs, math.max(allowance.jobs - ahead, fitting))
end

-- Returns the JSON of the reservations, their payloads, the queues that it looked in, and the `allowance`. That is
-- what is left of the demand. Its `blocked` is how many more blocked or expired jobs the exchange may pass over.
function reserving.reserve(demand)
  local allowance = {
    jobs = demand.jobs,
    bytes = demand.max_bytes,
    limited = demand.limited,
    may_recover = store.may_recover(demand.recover_until),
    blocked = store.MAX_PER_SCRIPT,
  }
  -- Tokens follow the clock, so a server that lost its last writes does not give one out again.
  local token, lease_end = math.max(store.last_token, store.now), store.after(demand.lease)
  local usual_try = new_try(demand, demand.ahead > 0)
  local reservations, payloads, entries, count = store.list(), store.list(), store.list(), 0
  local descriptions, served = {}, {}

  local function grant(queue, taken)
    local ids, leases, bytes = store.list(), store.list(), 0
    for index = 1, #taken do
      local job = taken[index]
      local id, description, try = job.id, descriptions[job.shared], usual_try
      local fields = job.fields
      if fields and records.field(job, 'lost') then
        description, try = describe(job), new_try(demand, true)
      elseif fields and (records.field(job, 'expires') or records.field(job, 'steps')) then
        description = describe(job)
      elseif not description then
        description = describe(job)
        descriptions[job.shared] = description
      end
      local at = count + index
      local digits = format('%d', token + at)
      ids[index], reservations[at] = id, '[' .. id .. ',' .. digits .. description
      entries[2 * at - 1], entries[2 * at] = id, digits .. try
      leases[2 * index - 1], leases[2 * index] = lease_end, id
    end
    store.write('ZADD', queue.reserved, leases)
    local texts = buckets.read(buckets.PAYLOADS, ids)
    for index = 1, #ids do
      local text = texts[index] or ''
      payloads[count + index], bytes = text, bytes + #text
    end
    count, allowance.jobs, allowance.bytes = count + #ids, allowance.jobs - #ids, allowance.bytes - bytes
  end

  local room = next_round(allowance, demand.ahead)
  for _, queue in ipairs(queues.among(demand.queues)) do
    if room == 0 then
      break
    end
    local take = queues.has_jobs(queue) and prepare(queue, allowance)
    if take then
      served[#served + 1] = queue
      repeat
        local taken = take(queue, room, allowance)
        local is_exhausted = #taken < room
        grant(queue, taken)
        room = next_round(allowance, demand.ahead)
      until is_exhausted or room == 0
    else
      queues.forget_if_unused(queue)
    end
  end
  if count > 0 then
    store.write('HSET', store.tokens, entries)
    call('HSET', store.meta, 'last_token', format('%d', token + count))
  end
  allowance.stopped_short = room == 0 or allowance.blocked <= 0 or allowance.has_orphans
  return reservations, payloads, served, allowance
end

return reserving
