-- Users' votes, domains, correspondents and ledgers.

-- May a user's report teach the site? Running it twice gives the same answer.
-- KEYS: the user's lessons of today, the users whose report of this message was doubtful, then
--   for a doubtful report a key for each likeness band.
-- ARGV: unpacked below. `seconded` is 1 if another user's vote on this message agrees.
local function admit()
  local today, doubtful_reporters = KEYS[1], KEYS[2]
  local mail_id, reporter, daily_limit, doubt_seconds, seconded = unpack(ARGV)
  local DAY_SECONDS = 86400
  local is_doubtful = #KEYS > 2

  local counted = redis.call('SISMEMBER', today, mail_id) == 1
    or redis.call('SISMEMBER', doubtful_reporters, reporter) == 1
  if not counted then
    if redis.call('SCARD', today) >= tonumber(daily_limit) then return 'over_limit' end
    redis.call('SADD', today, mail_id)
    redis.call('EXPIRE', today, DAY_SECONDS)
  end
  if not is_doubtful then return 'taught' end

  local agreed = seconded == '1'
  for k = 2, #KEYS do
    redis.call('SADD', KEYS[k], reporter)
    redis.call('EXPIRE', KEYS[k], doubt_seconds)
    agreed = agreed or redis.call('SCARD', KEYS[k]) > 1
  end
  return agreed and 'taught' or 'doubted'
end

-- One page of a search for the records that hold a reporter's name. Returns {cursor, ids}.
local function records_naming()
  local lessons = KEYS[1]
  local cursor, reporter, records_a_page = unpack(ARGV)

  local next_cursor, page = unpack(redis.call('HSCAN', lessons, cursor, 'COUNT', records_a_page))
  local mail_ids = {}
  for at = 1, #page, 2 do
    local mail_id, record = page[at], page[at + 1]
    if string.find(record, reporter, 1, true) then mail_ids[#mail_ids + 1] = mail_id end
  end
  return {next_cursor, mail_ids}
end

-- For each topic, its entries among traces.py's.
local function traces_under()
  local found = {}
  for at, topic in ipairs(ARGV) do  -- no trace starts with the highest byte
    found[at] = redis.call('ZRANGE', KEYS[1], '[' .. topic, '(' .. topic .. '\255', 'BYLEX')
  end
  return found
end

-- Note domains until there are two. Then what needs agreement is due for a review.
local function meet_domains()
  local domains, traces, unreviewed = unpack(KEYS)
  local TOPIC_BYTES, NO_EPOCH = 6, string.rep('\0', 4)
  if redis.call('SCARD', domains) > 1 then return 0 end
  redis.call('SADD', domains, unpack(ARGV))
  if redis.call('SCARD', domains) > 1 then
    for _, entry in ipairs(redis.call('ZRANGE', traces, '[n', '(o', 'BYLEX')) do
      redis.call('ZADD', unreviewed, 0, NO_EPOCH .. string.sub(entry, TOPIC_BYTES + 1))
    end
  end
  return 1
end

-- Note whom a user wrote to, and drop what is too old or too much.
-- KEYS: the user's correspondents, or their domains.
-- ARGV: one MessagePack array, unpacked below. Each entry is a time and a hash.
local function correspond()
  local correspondents = KEYS[1]
  local entries, since, most, lifetime = unpack(cmsgpack.unpack(ARGV[1]))
  for _, entry in ipairs(entries) do
    local time, hash = unpack(entry)
    redis.call('ZADD', correspondents, 'GT', time, hash)
  end
  redis.call('ZREMRANGEBYSCORE', correspondents, '-inf', '(' .. since)
  redis.call('ZREMRANGEBYRANK', correspondents, 0, -most - 1)
  redis.call('EXPIRE', correspondents, lifetime)
  return 1
end

-- One run of sync at a time may change the ledgers. Returns 1 if the turn is this run's, or 0.
-- `take` also takes a turn that is free or has lapsed. `keep` renews it, and saves a ledger if one
-- is given. `end` frees it. A lapsed turn that nobody took is still its run's.
local function sync_turn()
  local turn, ledgers = unpack(KEYS)
  local action, run, seconds, model, ledger = unpack(ARGV)
  local KEPT_SECONDS = 86400  -- after it lapses. Its expiry is the clock: an ACL may forbid TIME

  local holder = redis.call('HGET', turn, 'run')
  local is_free = redis.call('TTL', turn) <= KEPT_SECONDS
  if holder ~= run and not (action == 'take' and is_free) then return 0 end
  if action == 'end' then return redis.call('DEL', turn) end
  redis.call('HSET', turn, 'run', run)
  redis.call('EXPIRE', turn, seconds + KEPT_SECONDS)
  if ledger then redis.call('HSET', ledgers, model, ledger) end
  return 1
end
