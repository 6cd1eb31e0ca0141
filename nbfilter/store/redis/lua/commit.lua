-- Change one model's counts, totals and lesson records together, or not at all.
-- Redis does not roll back, so everything is read and checked before the first write.
-- Returns the new epoch, or 0 if a record or a snapshot has changed since the caller read it.
-- KEYS: unpacked below.  ARGV: the hash key to expect (or ''), then commits.py's _Commit as a map.
local meta, counts_key, lessons, times, pending, hold, traces, unreviewed = unpack(KEYS)
local expected_key, commit = ARGV[1], cmsgpack.unpack(ARGV[2])
local DELTAS, DELTAS_BYTES = '<I4I4I4I4', 16  -- ham, spam, weighted ham, weighted spam
local MOST_WEIGHT = 2 ^ 32 - 1
local max = math.max

local hash_key, version, ham_total, spam_total, epoch, record_bytes =
  unpack(redis.call('HMGET', meta, 'key', 'version', 'ham', 'spam', 'epoch', 'record_bytes'))
if expected_key ~= '' and hash_key ~= expected_key then return redis.error_reply('STALEKEY') end
if redis.call('EXISTS', hold) == 1 then return redis.error_reply('HELD') end
redis.call('ZCARD', times)  -- a key of the wrong type must fail here
redis.call('ZCARD', pending)
redis.call('ZCARD', traces)
redis.call('ZCARD', unreviewed)
ham_total, spam_total = tonumber(ham_total) or 0, tonumber(spam_total) or 0
epoch, record_bytes = (tonumber(epoch) or 0) + #commit.records, tonumber(record_bytes) or 0

for _, record in ipairs(commit.records) do
  record.old = redis.call('HGET', lessons, record.mail_id)
  if (record.old and unpack_struct(EPOCH, record.old) or 0) ~= record.old_epoch then return 0 end
  record_bytes = record_bytes - (record.old and payload_bytes(record.old) or 0) + #record.payload
end

local counts, rewritten = open_counts(counts_key), commit.rewritten
if rewritten then
  local is_as_read = rewritten.old_version == (version or '')
    and rewritten.old_rare_features == counts.rare_features
  if not is_as_read then return 0 end
end

local function take_away(sums, record_epoch)
  ham_total, spam_total = max(ham_total - sums.ham, 0), max(spam_total - sums.spam, 0)
  local deltas = sums.deltas
  local function revise(row, ham, spam, weighted_ham, weighted_spam, first, latest)
    if not ham then return end
    if first <= record_epoch then  -- else it was pruned and learned again, without this lesson
      local less_ham, less_spam, less_weighted_ham, less_weighted_spam =
        unpack_struct(DELTAS, deltas, (row - 1) * DELTAS_BYTES + 1)
      ham, spam = max(ham - less_ham, 0), max(spam - less_spam, 0)
      if ham + spam == 0 then return end
      weighted_ham = max(weighted_ham - less_weighted_ham, 0)
      weighted_spam = max(weighted_spam - less_weighted_spam, 0)
    end
    return ham, spam, weighted_ham, weighted_spam, first, latest
  end
  change_cells(counts, sums.features, false, revise)
end

local function add(sums)
  ham_total, spam_total = ham_total + sums.ham, spam_total + sums.spam
  local deltas = sums.deltas
  local function revise(row, ham, spam, weighted_ham, weighted_spam, first)
    local more_ham, more_spam, more_weighted_ham, more_weighted_spam =
      unpack_struct(DELTAS, deltas, (row - 1) * DELTAS_BYTES + 1)
    if not ham then
      return more_ham, more_spam, more_weighted_ham, more_weighted_spam, epoch, epoch
    end
    weighted_ham, weighted_spam = weighted_ham + more_weighted_ham, weighted_spam + more_weighted_spam
    if weighted_ham > MOST_WEIGHT then weighted_ham = MOST_WEIGHT end
    if weighted_spam > MOST_WEIGHT then weighted_spam = MOST_WEIGHT end
    return ham + more_ham, spam + more_spam, weighted_ham, weighted_spam, first, epoch
  end
  change_cells(counts, sums.features, true, revise)
end

for _, record in ipairs(commit.records) do
  if record.taken_away then take_away(record.taken_away, record.old_epoch) end
end
if commit.added then add(commit.added) end
if rewritten then
  ham_total, spam_total = ham_total + rewritten.ham, spam_total + rewritten.spam
  replace_fields(counts, rewritten)
end

save_counts(counts)
local packed_epoch = pack_struct(EPOCH, epoch)
for _, record in ipairs(commit.records) do
  local mail_id = record.mail_id
  if record.old then tally_version(meta, record.old, -1) end
  if record.payload == '' then
    redis.call('HDEL', lessons, mail_id)
    redis.call('ZREM', times, mail_id)
  else
    local new = packed_epoch .. record.payload
    redis.call('HSET', lessons, mail_id, new)
    redis.call('ZADD', times, record.time, mail_id)
    tally_version(meta, new, 1)
  end
  for _, entry in ipairs(record.old_entries) do redis.call('ZREM', traces, entry) end
  for _, entry in ipairs(record.new_entries) do redis.call('ZADD', traces, 0, entry) end
  for _, trace in ipairs(record.unreviewed) do
    redis.call('ZADD', unreviewed, epoch, packed_epoch .. trace)
  end
  if commit.pending_at then
    redis.call('ZADD', pending, commit.pending_at, packed_epoch .. mail_id)
  end
end
redis.call('HSET', meta, 'ham', ham_total, 'spam', spam_total, 'epoch', epoch,
  'record_bytes', record_bytes, 'version', commit.version)
if commit.unmixed_ham ~= 0 then redis.call('HINCRBY', meta, 'unmixed_ham', commit.unmixed_ham) end
if commit.unmixed_spam ~= 0 then redis.call('HINCRBY', meta, 'unmixed_spam', commit.unmixed_spam) end
return epoch
