-- The clock, the shared keys, and commands over lists of any length.
--
-- Times are whole microseconds. Ids and tokens are strings, since Lua would print 1e+15.

local call, format, min = redis.call, string.format, math.min

local CHUNK = 1000 -- `unpack` fails near 8,000 values. The size is even, so that pairs stay together.
local LAST_SECOND = 253402300799 -- of the year 9999

local prefix = KEYS[1]
local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- main.lua adds `last_token` and `restarts`, and gathers.lua may set `has_abandoned`.
local store = {
  LAYOUT = '2', -- the version of the keys and records that these scripts use
  MAX_PER_SCRIPT = 1000, -- items of a backlog, since the server serves nobody else while a script runs
  MAX_PAGE_BYTES = 4000000, -- of values or results in one reply
  NEVER = LAST_SECOND * 1000000,
  prefix = prefix,
  now = now,
  now_digits = format('%d', now),
  meta = prefix .. 'meta',
  tokens = prefix .. 'tokens',
  unique = prefix .. 'unique',
  queues = prefix .. 'queues',
  schedules = prefix .. 'schedules',
  expiring = prefix .. 'expiring',
  abandoned = prefix .. 'abandoned',
  expired_slots = prefix .. 'expired:slots',
}

-- An empty list with room for a usual exchange. A plain {} would be reallocated at each doubling.
function store.list()
  return {
    nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil,
    nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil,
  }
end

function store.digits(number)
  return format('%d', number)
end

function store.micros(seconds)
  return math.floor(math.max(-LAST_SECOND, min(seconds, LAST_SECOND)) * 1000000 + 0.5)
end

-- Returns the time that is this many seconds from now, as a string.
function store.after(seconds)
  return format('%d', min(now + store.micros(seconds), store.NEVER))
end

-- Whether this call may recover jobs whose leases have expired. The contract's consuming.py explains `recover_until`.
function store.may_recover(recover_until)
  return not recover_until or now < store.micros(recover_until)
end

-- A time to live, as PEXPIRE takes it.
function store.millis(seconds)
  return format('%d', math.max(1, math.ceil(store.micros(seconds) / 1000)))
end

-- Runs a command such as HSET or ZREM over any number of values, and returns the sum of the replies.
function store.write(command, key, values)
  local total = 0
  for first = 1, #values, CHUNK do
    total = total + call(command, key, unpack(values, first, min(first + CHUNK - 1, #values)))
  end
  return total
end

function store.delete(keys)
  for first = 1, #keys, CHUNK do
    call('UNLINK', unpack(keys, first, min(first + CHUNK - 1, #keys)))
  end
end

-- Runs ZADD with one of its conditions, such as NX. Returns how many members are new.
function store.add(key, condition, values)
  local total = 0
  for first = 1, #values, CHUNK do
    total = total + call('ZADD', key, condition, unpack(values, first, min(first + CHUNK - 1, #values)))
  end
  return total
end

-- The value of each field of a hash, or with ZMSCORE as the command, the score of each member.
function store.read(key, fields, command)
  if #fields == 0 then
    return {}
  end
  command = command or 'HMGET'
  local values = call(command, key, unpack(fields, 1, min(CHUNK, #fields)))
  for first = CHUNK + 1, #fields, CHUNK do
    for offset, value in ipairs(call(command, key, unpack(fields, first, min(first + CHUNK - 1, #fields)))) do
      values[first + offset - 1] = value
    end
  end
  return values
end

-- The members of a sorted set whose score is at most `time`.
function store.up_to(key, time, limit)
  return call('ZRANGEBYSCORE', key, '-inf', time, 'LIMIT', '0', format('%d', limit))
end

-- Returns a page of a sorted set, highest score first. It reads by rank, since LIMIT would walk the whole offset.
function store.newest(key, limit, offset)
  return call('ZREVRANGE', key, format('%d', offset), format('%d', offset + limit - 1))
end

function store.score_at(key, index)
  return tonumber(call('ZRANGE', key, index, index, 'WITHSCORES')[2])
end

-- Channels span databases, so the database's number is in the name.
function store.channel(topic)
  return prefix .. ARGV[3] .. ':' .. topic
end

local woken = {}

-- Wakes the idle workers that listen on a channel, at most once in a script.
function store.wake(channel)
  if not woken[channel] then
    woken[channel] = true
    -- An ACL that forbids the channel must not stop a script half way.
    redis.pcall('SPUBLISH', store.channel(channel), '')
  end
end

return store
