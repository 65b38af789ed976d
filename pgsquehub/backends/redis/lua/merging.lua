-- Choosing from a queue that has expired or limited jobs beside its ready ones, in one order.

local records = require('records')
local store = require('store')

local call = redis.call

local MAX_PASSED = 100 -- heads of lines that are stepped over because they need recovering

local merging = {}

-- A cursor over the front of a sorted set of places.
local function front(key, count, offset)
  local entries = count > 0 and call('ZRANGE', key, offset or '0', store.digits((offset or 0) + count - 1), 'WITHSCORES')
  return { entries = entries or {}, at = 1 }
end

local function earlier(one, other)
  local place, other_place = one.entries[one.at], other.entries[other.at]
  if not (place and other_place) then
    return place and one or other
  end
  local rank, other_rank = one.entries[one.at + 1], other.entries[other.at + 1]
  if rank ~= other_rank then
    return tonumber(rank) < tonumber(other_rank) and one or other
  end
  return place < other_place and one or other
end

local function drop_taken(key, cursor)
  if cursor.at > 1 then
    call('ZREMRANGEBYRANK', key, '0', store.digits((cursor.at - 1) / 2 - 1))
  end
end

-- `allowance` has what is left of the exchange's jobs, recovered and limited, and of the lines
-- that it may find blocked. `recovered` gains the ids taken from expired leases.
function merging.take(queue, allowance, recovered)
  local room, ids, passed = allowance.jobs, {}, 0
  local ready = front(queue.ready, room)
  local expired = front(queue.expired, math.min(room, allowance.recovered))

  local function next_head()
    local may_look = allowance.limited > 0 and allowance.blocked > 0 and passed < MAX_PASSED
    return front(queue.open, may_look and 1 or 0, passed)
  end

  local function take(id, is_recovered)
    ids[#ids + 1] = id
    if is_recovered then
      recovered[id], allowance.recovered = true, allowance.recovered - 1
    end
  end

  local function try_limited(id)
    local is_recovered = call('HEXISTS', store.tokens, id) == 1
    if is_recovered and allowance.recovered == 0 then
      passed = passed + 1
    elseif require('limits').admit(records.load({ id })[1]) then
      allowance.limited = allowance.limited - 1
      take(id, is_recovered)
    else
      allowance.blocked = allowance.blocked - 1
    end
  end

  local head = next_head()
  while #ids < room do
    local first = earlier(allowance.recovered > 0 and earlier(ready, expired) or ready, head)
    local place = first.entries[first.at]
    if not place then
      break
    elseif first == head then
      try_limited(records.id_in(place))
      head = next_head()
    else
      take(records.id_in(place), first == expired)
      first.at = first.at + 2
    end
  end
  drop_taken(queue.ready, ready)
  drop_taken(queue.expired, expired)
  return records.load(ids)
end

return merging
