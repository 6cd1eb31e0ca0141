-- Shrink a model. It needs cells.lua, changing_cells.lua and records.lua.

-- Drop features from a model. Returns how many of them it had.
-- `has_faded` is 1 if the model is to get that note.
local function drop_features()
  local meta, counts_key = unpack(KEYS)
  local new_version, has_faded, features = unpack(ARGV)

  local counts, dropped = open_counts(counts_key), 0
  change_cells(counts, features, false, function(_, ham)
    if ham then dropped = dropped + 1 end
  end)
  redis.call('HSET', meta, 'version', new_version)
  redis.call('HINCRBY', meta, 'pruned_features', dropped)
  if has_faded == '1' then redis.call('HSET', meta, 'faded', 1) end
  save_counts(counts)
  return dropped
end

-- Drop a model's oldest lesson records. Their counts stay. Returns each id and its record.
-- `overhead_bytes` is what a record costs beyond its payload.
local function drop_records()
  local meta, lessons, times = unpack(KEYS)
  local most_records, bytes_to_free, overhead_bytes = unpack(ARGV)

  local dropped, payloads = {}, 0
  for _, mail_id in ipairs(redis.call('ZRANGE', times, 0, most_records - 1)) do
    if payloads + #dropped * overhead_bytes >= tonumber(bytes_to_free) then break end
    local record = redis.call('HGET', lessons, mail_id)
    if record then
      payloads = payloads + payload_bytes(record)
      tally_version(meta, record, -1)
      redis.call('HDEL', lessons, mail_id)
    end
    redis.call('ZREM', times, mail_id)
    dropped[#dropped + 1] = {mail_id, record}
  end
  if payloads > 0 then redis.call('HINCRBY', meta, 'record_bytes', -payloads) end
  return dropped
end
