-- Returns {models, answer, confined}.
-- For each model, counts.py's _ModelReply: its totals, its version, the cells of the features that
-- were asked for, and its newest records if pruning has faded it. It is empty if the model is.
-- The answer is to a question about a message, if there is one: the rules and the thresholds that
-- bear on it, and for each user the sought hashes that they have, each with its time.
-- Confined are the first model's counts of a domain's features, if it has the tally among those.
-- KEYS: meta, counts, lessons and times of each model. With a question: rules, thresholds, and
--   each user's correspondents and their domains.
-- ARGV: unpacked below. The expected hash key and the cached version are the first model's, or ''.
--   If it still has that version, only the uncached features are looked up in it.
local expected_key, newest_records_bytes, all_features, cached_version, uncached_features,
  domain_tally, domain_features, question = unpack(ARGV)
local KEYS_A_MODEL, KEYS_A_USER = 4, 2
local TRAIT_BYTES = 5
local RARE_COUNTS = '<BBHH'  -- of an entry, between its feature and its epochs
local NO_CELL = string.rep('\0', CELL_BYTES)
local MOST_RECORDS = 300  -- pruning protects no more, since each costs it size.py's overhead

local function fill_in_rare(counts, features, rows, cells)
  local _, buckets = fetch_buckets(counts, features, rows)
  for i = 1, #rows do
    local row, bucket = rows[i], buckets[i]
    local at = bucket and find_entry(bucket, features[row])
    if at then
      local ham, spam, weighted_ham, weighted_spam =
        unpack_struct(RARE_COUNTS, bucket, at + FEATURE_BYTES)
      cells[row] = pack_struct(CELL, ham, spam, weighted_ham, weighted_spam, 0, 0)
    end
  end
end

-- A cell for every feature, end to end. Only their counts are meant.
local function cells_of(counts_key, packed)
  local counts, parts = open_counts(counts_key), {}
  for skipped = 0, #packed / FEATURE_BYTES - 1, FIELDS_A_CALL do
    local features, other_rows, others = next_features(packed, skipped), {}, 0
    local cells = redis.call('HMGET', counts_key, unpack(features))
    for row = 1, #features do
      if not cells[row] then
        others = others + 1
        cells[row], other_rows[others] = NO_CELL, row
      end
    end
    if others > 0 and counts.rare_features > 0 then
      fill_in_rare(counts, features, other_rows, cells)
    end
    parts[#parts + 1] = table.concat(cells)
  end
  return table.concat(parts)
end

local function newest_records(lessons, times)
  local records, bytes = {}, 0
  for _, id in ipairs(redis.call('ZRANGE', times, 0, MOST_RECORDS - 1, 'REV')) do
    if bytes >= tonumber(newest_records_bytes) then break end
    local record = redis.call('HGET', lessons, id)
    if record then records[#records + 1], bytes = record, bytes + #record end
  end
  return records
end

local function rules_and_thresholds_for(recipient_names, sender_names, rules_key, thresholds_key)
  local rules, thresholds = {}, {}
  if redis.call('EXISTS', rules_key, thresholds_key) == 0 then return rules, thresholds end
  for _, who in ipairs(recipient_names) do
    thresholds[#thresholds + 1] = redis.call('HGET', thresholds_key, who) or nil
    if #sender_names > 0 then
      local fields = {}
      for at, sender in ipairs(sender_names) do fields[at] = who .. ' ' .. sender end
      for _, rule in ipairs(redis.call('HMGET', rules_key, unpack(fields))) do
        rules[#rules + 1] = rule or nil
      end
    end
  end
  return rules, thresholds
end

local function known_to(correspondents, domains, hashes, traits, since)
  local known = {}
  for at, time in ipairs(redis.call('ZMSCORE', correspondents, unpack(hashes))) do
    if time and tonumber(time) >= since then known[#known + 1] = {hashes[at], tonumber(time)} end
  end
  if #traits > 0 then  -- a domain is its traits, one after another, and their time does not matter
    local kept = table.concat(redis.call('ZRANGEBYSCORE', domains, since, '+inf'))
    if kept == '' then return known end
    for last = TRAIT_BYTES, #traits, TRAIT_BYTES do
      local trait = sub(traits, last - TRAIT_BYTES + 1, last)
      if find(kept, trait, 1, true) then known[#known + 1] = {trait, since} end
    end
  end
  return known
end

local model_keys, answer = #KEYS, {}
if question then
  local users, recipient_names, sender_names, hashes, traits, since =
    unpack(cmsgpack.unpack(question))
  model_keys = #KEYS - KEYS_A_USER * users - 2
  local rules_key, thresholds_key = unpack(KEYS, model_keys + 1, model_keys + 2)
  local rules, thresholds =
    rules_and_thresholds_for(recipient_names, sender_names, rules_key, thresholds_key)
  local known = {}
  for k = model_keys + 3, #KEYS, KEYS_A_USER do
    known[#known + 1] = known_to(KEYS[k], KEYS[k + 1], hashes, traits, since)
  end
  answer = {rules, thresholds, known}
end

local models = {}
for k = 1, model_keys, KEYS_A_MODEL do
  local meta, counts_key, lessons, times = unpack(KEYS, k, k + KEYS_A_MODEL - 1)
  local ham, spam, version, hash_key, has_faded =
    unpack(redis.call('HMGET', meta, 'ham', 'spam', 'version', 'key', 'faded'))
  local is_first = k == 1
  if is_first and expected_key ~= '' and hash_key ~= expected_key then
    return redis.error_reply('STALEKEY')
  end
  ham, spam = tonumber(ham) or 0, tonumber(spam) or 0
  local reply = {}
  if ham + spam > 0 then
    local is_cached = is_first and version == cached_version
    local cells = cells_of(counts_key, is_cached and uncached_features or all_features)
    reply = {ham, spam, version or '', cells, has_faded and newest_records(lessons, times) or nil}
  end
  models[#models + 1] = reply
end
local confined = ''
if domain_tally ~= '' and find(cells_of(KEYS[2], domain_tally), '%Z') then
  confined = cells_of(KEYS[2], domain_features)
end
return {models, answer, confined}
