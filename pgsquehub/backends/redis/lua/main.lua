-- Runs one operation. The other files are modules, which `require` evaluates when first needed,
-- so a feature costs nothing to a call that does not use it. docs/redis.md describes the keys.
--
-- KEYS[1]  the prefix of every key, "{namespace}:"
-- ARGV     module, function, database number, retention in hours, the arguments as MessagePack

local store = require('store')

local LAYOUT = '1'

local meta = redis.call('HMGET', store.meta, 'layout', 'last_token', 'restarts')
if meta[1] and meta[1] ~= LAYOUT then
  return redis.error_reply(
    'LAYOUT This Redis namespace has layout version ' .. meta[1] .. ', and this release of pgsquehub knows '
      .. LAYOUT .. '. Install the release that wrote it, or set PGSQUEHUB_REDIS_NAMESPACE to an unused name.'
  )
end
if not meta[1] and WRITES then
  redis.call('HSET', store.meta, 'layout', LAYOUT)
end
store.last_token, store.restarts = tonumber(meta[2]) or 0, meta[3] or '0'

local reply = require(ARGV[1])[ARGV[2]](cmsgpack.unpack(ARGV[5]))
return type(reply) == 'number' and store.digits(reply) or tostring(reply)
