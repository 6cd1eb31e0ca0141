#!lua flags=no-writes
-- The totals and the given features' cells of each model, or nothing for a model with no lessons.
-- KEYS: meta and counts of each model.  ARGV: hash key to expect in the first (or ''), features.
local packed, fields, sub = ARGV[2], {}, string.sub
local count = #packed / 5
for i = 1, count do fields[i] = sub(packed, i * 5 - 4, i * 5) end

local empty, reply = string.rep('\0', 24), {}
for k = 1, #KEYS, 2 do
  local meta = redis.call('HMGET', KEYS[k], 'ham', 'spam', 'key')
  if k == 1 and ARGV[1] ~= '' and meta[3] ~= ARGV[1] then return redis.error_reply('STALEKEY') end
  local ham, spam, pieces = tonumber(meta[1]) or 0, tonumber(meta[2]) or 0, {}
  if ham + spam > 0 then
    for from = 1, count, 4000 do  -- unpack has a limit
      local cells = redis.call('HMGET', KEYS[k + 1], unpack(fields, from, math.min(from + 3999, count)))
      for i = 1, #cells do
        if not cells[i] then cells[i] = empty end
      end
      pieces[#pieces + 1] = table.concat(cells)
    end
  end
  reply[#reply + 1] = {ham, spam, table.concat(pieces)}
end
return reply
