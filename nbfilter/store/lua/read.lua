#!lua flags=no-writes
-- For each model: its totals, its version, and the cells of the features that were asked for.
-- A model with no lessons gives no cells.
-- KEYS: meta and counts of each model.
-- ARGV: hash key to expect in the first model (or ''), features; and optionally the version of
--   the first model that the caller has cached, with the features that its cache lacks.
local sub, unpack = string.sub, unpack
local EMPTY, STEP = string.rep('\0', 24), 4000  -- unpack has a limit

local function cells_of(key, packed)
  local pieces, count = {}, #packed / 5
  for from = 0, count - 1, STEP do
    local fields, last = {}, from * 5
    for i = 1, math.min(STEP, count - from) do
      last = last + 5
      fields[i] = sub(packed, last - 4, last)
    end
    local cells = redis.call('HMGET', key, unpack(fields))
    for i = 1, #cells do
      if not cells[i] then cells[i] = EMPTY end
    end
    pieces[#pieces + 1] = table.concat(cells)
  end
  return table.concat(pieces)
end

local reply = {}
for k = 1, #KEYS, 2 do
  local ham, spam, version, key = unpack(redis.call('HMGET', KEYS[k], 'ham', 'spam', 'version', 'key'))
  if k == 1 and ARGV[1] ~= '' and key ~= ARGV[1] then return redis.error_reply('STALEKEY') end
  ham, spam = tonumber(ham) or 0, tonumber(spam) or 0
  local wanted = k == 1 and version == ARGV[3] and ARGV[4] or ARGV[2]
  reply[#reply + 1] = {ham, spam, version or '', ham + spam > 0 and cells_of(KEYS[k + 1], wanted) or ''}
end
return reply
