-- Measure a model, and take a snapshot of it. It needs cells.lua and records.lua.

-- One model's totals and size, at one moment: size.py's Size, as a MessagePack map.
local function measure()
  local meta, counts_key, lessons, traces = unpack(KEYS)

  local counts = open_counts(counts_key)
  -- The buckets, and the layout.
  local other_fields = counts.rare_features > 0 and counts.filled_buckets + 1 or 0
  local size = {
    common_features = redis.call('HLEN', counts_key) - other_fields,
    rare_features = counts.rare_features,
    buckets = counts.buckets,
    filled_buckets = counts.filled_buckets,
    records = redis.call('HLEN', lessons),
    traces = redis.call('ZCARD', traces),
  }
  for _, field in ipairs({'ham', 'spam', 'epoch', 'record_bytes', 'pruned_features'}) do
    size[field] = tonumber(redis.call('HGET', meta, field)) or 0
  end
  return cmsgpack.pack(size)
end

-- How many of a model's records count a lesson with features older than a version.
local function count_outdated()
  local meta, lessons = unpack(KEYS)
  local feature_version = tonumber(ARGV[1])
  if feature_version == 1 then return 0 end

  local outdated = redis.call('HLEN', lessons)
  for _, field in ipairs(redis.call('HKEYS', meta)) do
    local tallied_version = string.match(field, '^' .. VERSION_TALLY .. '(%d+)$')
    if tallied_version and tonumber(tallied_version) >= feature_version then
      outdated = outdated - redis.call('HGET', meta, field)
    end
  end
  return math.max(outdated, 0)
end

-- Take lessons off those that training has left unmixed.
local function note_mixed()
  local meta = KEYS[1]
  local ham, spam = unpack(ARGV)
  redis.call('HINCRBY', meta, 'unmixed_ham', 0 - ham)
  redis.call('HINCRBY', meta, 'unmixed_spam', 0 - spam)
  return 1
end

-- Some fields of `counts`. Returns the names of those that exist and their values, each joined end
-- to end, or nil if the model no longer has the expected version.
-- The names are joined end to end too, and equally long.
local function fetch_fields()
  local meta, counts_key = unpack(KEYS)
  local expected_version, packed_names, name_bytes = ARGV[1], ARGV[2], tonumber(ARGV[3])

  if (redis.call('HGET', meta, 'version') or '') ~= expected_version then return nil end
  local found_names, found_values, found = {}, {}, 0
  local count = #packed_names / name_bytes
  for skipped = 0, count - 1, FIELDS_A_CALL do
    local names = {}
    for i = 1, math.min(FIELDS_A_CALL, count - skipped) do
      local last = (skipped + i) * name_bytes
      names[i] = sub(packed_names, last - name_bytes + 1, last)
    end
    local values = redis.call('HMGET', counts_key, unpack(names))
    for i = 1, #names do
      if values[i] then
        found = found + 1
        found_names[found], found_values[found] = names[i], values[i]
      end
    end
  end
  return {table.concat(found_names), table.concat(found_values)}
end
