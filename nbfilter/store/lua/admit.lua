#!lua
-- May a user's report teach the site? Running it twice gives the same answer.
-- KEYS: the user's lessons of today, then for a doubtful report a key for each likeness band.
-- ARGV: message id, reporter, daily limit, seconds to remember a doubt.
if redis.call('SISMEMBER', KEYS[1], ARGV[1]) == 0 then
  if redis.call('SCARD', KEYS[1]) >= tonumber(ARGV[3]) then return 'over_limit' end
  redis.call('SADD', KEYS[1], ARGV[1])
  redis.call('EXPIRE', KEYS[1], 86400)
end
local agreed = #KEYS == 1
for k = 2, #KEYS do
  redis.call('SADD', KEYS[k], ARGV[2])
  redis.call('EXPIRE', KEYS[k], ARGV[4])
  agreed = agreed or redis.call('SCARD', KEYS[k]) > 1
end
return agreed and 'taught' or 'doubted'
