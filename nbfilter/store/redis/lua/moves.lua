-- Change one of a user's moves, unless somebody else has changed it since it was read.
local moves = KEYS[1]
local mail_id, read, new, seconds = unpack(ARGV)

if (redis.call('HGET', moves, mail_id) or '') ~= read then
  return 0
end
if new == '' then
  redis.call('HDEL', moves, mail_id)
else
  redis.call('HSET', moves, mail_id, new)
  redis.call('EXPIRE', moves, seconds)
end
return 1
