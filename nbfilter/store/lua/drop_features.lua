#!lua flags=allow-oom
-- Drop features from a model. Returns how many there were.
-- KEYS: meta, counts.  ARGV: a new version, then the features.
redis.call('HSET', KEYS[1], 'version', ARGV[1])
return redis.call('HDEL', KEYS[2], unpack(ARGV, 2))
