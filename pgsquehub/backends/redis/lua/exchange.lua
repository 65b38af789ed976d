-- A worker's round trip: settle what has finished, confirm what is about to start, and reserve more.

local store = require('store')

local concat = table.concat

-- These estimate the microseconds that an empty exchange costs, by which an idle worker paces its calls.
-- The cost cannot be measured, since from Redis 7.2 on the clock stands still while a script runs.
local COST_OF_CALL, COST_OF_NAME, COST_OF_VISIT = 50, 0.5, 25

local exchange = {}

local function idle_cost(demand, served)
  if not redis.acl_check_cmd('SSUBSCRIBE', store.channel('restart')) then
    return 0 -- this user hears no wake-ups
  end
  return COST_OF_CALL + COST_OF_NAME * #demand.queues + COST_OF_VISIT * #served
end

-- Returns the members of the reply that tell a worker when to ask again, if it got fewer jobs than it demanded.
local function shortfall(demand, served, left)
  local seconds = require('json').seconds
  local wake_in = left.stopped_short and 0 or #served > 0 and require('overdue').next_change(served)
  return ',"wake_in":' .. seconds(wake_in)
    .. (left.jobs == demand.jobs and ',"idle_cost":' .. seconds(idle_cost(demand, served)) or '')
end

-- `demand` has the fields of the contract's `Demand`.
function exchange.run(ids, tokens, details, starting_ids, starting_tokens, demand)
  local head, payloads = '{"restarts":' .. store.restarts, {}
  if #ids > 0 then
    head = head .. ',"stale":[' .. concat(require('settling').settle(ids, tokens, details), ',') .. ']'
  end
  if store.has_abandoned then
    require('gathers').cancel_abandoned()
  end
  if #starting_ids > 0 then
    head = head .. ',"unconfirmed":[' .. concat(require('leases').confirm(starting_ids, starting_tokens), ',') .. ']'
  end
  if demand and demand.jobs > 0 then
    local reservations, served, left
    reservations, payloads, served, left = require('reserving').reserve(demand)
    head = head .. (left.jobs > 0 and shortfall(demand, served, left) or '')
      .. (left.has_limited and ',"has_limited":true' or '')
      .. ',"lease_until":' .. require('json').seconds(store.after(demand.lease))
      .. ',"jobs":[' .. concat(reservations, ',') .. ']'
  end
  payloads[0] = head .. '}'
  return concat(payloads, '\30', 0)
end

return exchange
