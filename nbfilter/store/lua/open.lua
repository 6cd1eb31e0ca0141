#!lua flags=allow-oom
-- Start a model if there is none, and return the format and the hash key.
-- KEYS: format, site meta.  ARGV: our format, a fresh hash key.
local format = redis.call('GET', KEYS[1])
if format and format ~= ARGV[1] then return {format, ''} end
local key = redis.call('HGET', KEYS[2], 'key')
if not format then redis.call('SET', KEYS[1], ARGV[1]) end
if not key then redis.call('HSET', KEYS[2], 'key', ARGV[2]) end
return {ARGV[1], key or ARGV[2]}
