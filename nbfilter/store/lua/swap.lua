#!lua flags=allow-oom
-- Put an imported model in the live one's place.  KEYS: pairs of staged key and live key.
if redis.call('EXISTS', KEYS[1]) == 0 then return redis.error_reply('ERR the staged import is gone') end
for k = 1, #KEYS, 2 do
  redis.call('UNLINK', KEYS[k + 1])
  if redis.call('EXISTS', KEYS[k]) == 1 then
    redis.call('RENAME', KEYS[k], KEYS[k + 1])
    redis.call('PERSIST', KEYS[k + 1])
  end
end
return 1
