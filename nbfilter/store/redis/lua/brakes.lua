-- Count a login's outgoing mail over the last hour, and brake or release the login.
-- KEYS: the brakes of all logins, and this one's hour, held mail and past brakes.
local brakes, hour, held, past = unpack(KEYS)

-- The hour is one hash, so that it expires as a whole. It is a queue of messages, numbered from
-- `gone` + 1 to `last`, with their totals, and how often each message was tried.
local function add(field, amount) return redis.call('HINCRBY', hour, field, amount) end

local function drop_until(time)
  while true do
    local oldest = add('gone', 0) + 1
    local entry = redis.call('HGET', hour, oldest)
    if not entry then return end
    local sent_at, name, points, recipients = unpack(cmsgpack.unpack(entry))
    if sent_at > time then return end
    add('points', 0 - points)
    add('recipients', 0 - recipients)
    redis.call('HDEL', hour, oldest, name)
    add('gone', 1)
  end
end

-- ARGV: the login, and a Sending and Limits of brakes.py.
-- Returns a Counted of brakes.py.
local function count()
  local login, mail, limits = ARGV[1], cmsgpack.unpack(ARGV[2]), cmsgpack.unpack(ARGV[3])
  drop_until(mail.time - limits.seconds)
  local tries = tonumber(redis.call('HGET', hour, mail.name) or 0) + 1
  local is_retry = tries > 1 and tries <= limits.free_tries
  local points, recipients = mail.points, mail.recipients
  if is_retry then points, recipients = 0, 0 end

  local stored = redis.call('HGET', brakes, login)
  local brake = stored and cmsgpack.unpack(stored)
  if not brake then
    local all_points, all_recipients = add('points', 0) + points, add('recipients', 0) + recipients
    local limit = points > 0 and all_points > limits.points and 'spams'
      or all_recipients > limits.recipients and 'recipients'
    brake = limit and {
      since = mail.time, limit = limit, points = all_points, recipients = all_recipients,
      stopped = 0, held = 0,
    }
  end

  local is_new = brake and not stored
  local is_kept = not brake or brake.stopped < limits.kept
  if is_kept or is_retry then add(mail.name, 1) end
  if is_kept and not is_retry then
    local entry = cmsgpack.pack({mail.time, mail.name, points, recipients})
    redis.call('HSET', hour, add('last', 1), entry)
    add('points', points)
    add('recipients', recipients)
  end
  redis.call('EXPIRE', hour, limits.seconds)
  if not brake then return {false, false, false} end

  local is_first_stop = is_kept and (is_new or tries == 1)
  if is_kept and mail.queue_id then
    is_first_stop = redis.call('HSET', held, mail.queue_id, mail.verdict) == 1 or is_new
    redis.call('PERSIST', held)
    if is_first_stop then brake.held = brake.held + 1 end
  end
  if is_first_stop or not is_kept then brake.stopped = brake.stopped + 1 end
  stored = cmsgpack.pack(brake)
  redis.call('HSET', brakes, login, stored)
  return {stored, is_new, is_first_stop}
end

-- ARGV: unpacked below. Returns the brake, or false if there was none.
local function release()
  local login, now, kept_seconds = unpack(ARGV)
  local stored = redis.call('HGET', brakes, login)
  if not stored then return false end
  redis.call('HDEL', brakes, login)
  redis.call('UNLINK', hour)
  redis.call('HSET', past, cmsgpack.unpack(stored).since, now)
  redis.call('EXPIRE', past, kept_seconds)
  redis.call('EXPIRE', held, kept_seconds)
  return stored
end
