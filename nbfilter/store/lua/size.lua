#!lua flags=no-writes
-- One model's totals and size, at one moment.  KEYS: meta, counts, lessons.
local meta = redis.call('HMGET', KEYS[1], 'ham', 'spam', 'epoch', 'record_bytes')
for i = 1, 4 do meta[i] = tonumber(meta[i]) or 0 end
meta[5], meta[6] = redis.call('HLEN', KEYS[2]), redis.call('HLEN', KEYS[3])
return meta
