-- Where a job stands. It is in exactly one of its queue's sorted sets:
--
--   delayed   by due time, until an exchange finds it due
--   ready     by place
--   limited   by due time, and by place in the line of its limit's key
--   reserved  by the end of its lease, until an exchange finds that past
--   expired   by place; a job under a limit goes back to its line instead

local records = require('records')
local store = require('store')

local call = redis.call

local queues = {}

local function append(lists, key, score, member)
  local list = lists[key]
  if list then
    local length = #list
    list[length + 1], list[length + 2] = score, member
  else
    lists[key] = { score, member }
  end
end

-- Put jobs in line without a word to anyone. `due_set` is 'ready' or 'expired'.
function queues.place(jobs, due_set)
  local additions, now = {}, store.now
  local due, is_delayed
  for index = 1, #jobs do
    local job = jobs[index]
    if job.due ~= due then
      due, is_delayed = job.due, due_set == 'ready' and tonumber(job.due) > now
    end
    if is_delayed then
      append(additions, job.queue.delayed, due, records.sortable(job.id))
    elseif job.limit then
      append(additions, job.queue.limited, due, job.id)
      require('limits').join(job)
    else
      append(additions, job.queue[due_set], job.rank, records.place(job))
    end
  end
  for key, members in pairs(additions) do
    store.write('ZADD', key, members)
  end
end

-- Save jobs, put them in line and wake their workers, who also need to know of a new due time.
function queues.enqueue(jobs)
  records.save(jobs)
  queues.place(jobs, 'ready')
  local seen = {}
  for index = 1, #jobs do
    local queue = jobs[index].queue
    if not seen[queue] then
      seen[queue] = true
      call('ZADD', store.queues, '0', queue.name)
      store.wake(queue.channel)
    end
  end
end

-- Take a job out of any set but `reserved`.
function queues.leave_line(job)
  local queue = job.queue
  if call('ZREM', queue.delayed, records.sortable(job.id)) == 1 then
    return
  elseif job.limit then
    require('limits').leave(job)
  elseif call('ZREM', queue.ready, records.place(job)) == 0 then
    call('ZREM', queue.expired, records.place(job))
  end
end

-- Take jobs out of wherever they stand, and free their slots. Quickest for reserved ones.
function queues.withdraw(jobs)
  local ids_by_queue = {}
  for index = 1, #jobs do
    local job = jobs[index]
    local queue = job.queue
    local ids = ids_by_queue[queue] or store.list()
    ids_by_queue[queue], ids[#ids + 1] = ids, job.id
    if job.limit then
      require('limits').vacate(job)
    end
  end
  local were_reserved = 0
  for queue, ids in pairs(ids_by_queue) do
    were_reserved = were_reserved + store.write('ZREM', queue.reserved, ids)
  end
  if were_reserved < #jobs then
    for _, job in ipairs(jobs) do
      queues.leave_line(job)
    end
  end
end

function queues.has_live_lease(job)
  return (tonumber(call('ZSCORE', job.queue.reserved, job.id)) or 0) > store.now
end

return queues
