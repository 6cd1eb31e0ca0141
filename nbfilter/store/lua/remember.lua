#!lua
-- Keep receipts, history and tallies for a batch of messages, each within its bound.
-- Receipts fill one hash, which replaces the older one when it is full or old.
-- KEYS: receipts, older receipts, history, today's tallies.
-- ARGV: one MessagePack array, unpacked below.
local receipts, entries, tallies, now, seconds, receipt_bytes, history_size, tally_seconds =
  unpack(cmsgpack.unpack(ARGV[1]))

for _, receipt in ipairs(receipts) do
  redis.call('HSETNX', KEYS[1], 'since', now)
  redis.call('HSET', KEYS[1], receipt[1], receipt[2])
  local bytes = redis.call('HINCRBY', KEYS[1], 'bytes', math.ceil(#receipt[2] * 1.1) + 80)
  redis.call('EXPIRE', KEYS[1], seconds)
  if bytes > receipt_bytes / 2 or now - redis.call('HGET', KEYS[1], 'since') > seconds then
    redis.call('UNLINK', KEYS[2])
    redis.call('RENAME', KEYS[1], KEYS[2])
  end
end

if history_size == 0 then
  redis.call('UNLINK', KEYS[3])
else
  for _, entry in ipairs(entries) do redis.call('XADD', KEYS[3], '*', 'e', entry) end
  redis.call('XTRIM', KEYS[3], 'MAXLEN', history_size)
  redis.call('XTRIM', KEYS[3], 'MINID', string.format('%d000', now - seconds))
  if #entries > 0 then redis.call('EXPIRE', KEYS[3], seconds) end
end

for name, count in pairs(tallies) do redis.call('HINCRBY', KEYS[4], name, count) end
redis.call('EXPIRE', KEYS[4], tally_seconds)
return 1
