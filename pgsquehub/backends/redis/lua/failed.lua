-- Failed jobs. Each keeps its record and its payload, and gains its error as a JSON object.

local jobs = require('jobs')
local json = require('json')
local records = require('records')
local store = require('store')

local call = redis.call

local RECORDS = store.prefix .. 'failed:jobs'
local ERRORS = store.prefix .. 'failed:errors'
local BY_TIME = store.prefix .. 'failed'

local failed = {}

function failed.record(job, error)
  local member = records.sortable(job.id)
  call('HSET', RECORDS, job.id, records.encode(job))
  call('HSET', ERRORS, job.id, error)
  call('ZADD', BY_TIME, store.now_digits, member)
  call('ZADD', job.queue.failed, store.now_digits, member)
end

function failed.result(id)
  local error = call('HGET', ERRORS, id)
  return error and json.object({ state = '"failed"', message = json.text(cjson.decode(error).error_type) })
end

local function describe(job)
  local known = json.object({
    id = job.id,
    job = job.name,
    queue = json.text(job.queue.name),
    payload = json.text(call('HGET', store.payloads, job.id)),
    attempts = job.attempts + 1,
    failed_at = json.seconds(call('ZSCORE', BY_TIME, records.sortable(job.id))),
    composition_id = json.text(job.composition),
  })
  return known:sub(1, -2) .. ',' .. call('HGET', ERRORS, job.id):sub(2)
end

local function forget(job)
  local member = records.sortable(job.id)
  call('HDEL', RECORDS, job.id)
  call('HDEL', ERRORS, job.id)
  call('HDEL', store.payloads, job.id)
  call('ZREM', BY_TIME, member)
  call('ZREM', job.queue.failed, member)
  return true
end

local function retry(job)
  local is_free = job.unique ~= '' and call('HEXISTS', store.unique, job.unique) == 0
  local run = { job.definition, 0, false, { call('HGET', store.payloads, job.id) }, is_free and { job.unique } }
  local id = jobs.store_runs({ run })[1]
  forget(job)
  return id
end

local function with_one(id, action)
  local job = records.load({ id }, RECORDS)[1]
  return job and action(job)
end

local function with_oldest(before, limit, action)
  local oldest = records.load_members(store.up_to(BY_TIME, store.digits(store.micros(before)), limit), RECORDS)
  for _, job in ipairs(oldest) do
    action(job)
  end
  return #oldest
end

function failed.list(name, limit, offset)
  local index_key = name and records.queue(name).failed or BY_TIME
  local listed = records.load_members(store.newest(index_key, limit, offset), RECORDS)
  for index, job in ipairs(listed) do
    listed[index] = describe(job)
  end
  return json.array(listed)
end

function failed.get(id)
  return with_one(id, describe) or 'null'
end

function failed.retry(id)
  return with_one(id, retry) or 'null'
end

function failed.retry_oldest(before, limit)
  return with_oldest(before, limit, retry)
end

function failed.forget(id)
  return with_one(id, forget) or false
end

function failed.forget_oldest(before, limit)
  return with_oldest(before, limit, forget)
end

return failed
