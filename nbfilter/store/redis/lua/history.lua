-- Search the history, complete its index, and rid it of what was erased. batch.lua adds to it.
local POSITION = '>I8I4'  -- at the start of a line of the index

local TEXT_STARTS, SECTION = 17, '\254'  -- entries.py says what a section of a line is

-- Whether a line still has all the texts without those of its sections that lack this heading.
local function has_in_own_part(line, heading, texts)
  local first = string.find(line, SECTION, TEXT_STARTS, true)
  if not string.find(line, SECTION, first + 1, true) then return true end
  local own = string.gsub(string.sub(line, first), '\254[^\254]*', function(section)
    if string.sub(section, 1, #heading) ~= heading then return '' end
  end)
  own = string.sub(line, TEXT_STARTS, first) .. own
  for _, text in ipairs(texts) do
    if not string.find(own, text, 1, true) then return false end
  end
  return true
end

-- Search one page of the history's index. New mail pushes lines on into the next page, so only
-- those from before the last line of the previous page are looked at.
-- KEYS: the index.  ARGV: two MessagePack arrays, unpacked below. Of this page's matches, counted
--   from 0, those from `from` up to `to` are wanted. With `ids`, each of these can match once.
--   With a `heading`, only lines that have it can match.
-- Returns {matches, the wanted positions, the ids not yet met, the next `before`, 1 if more follow,
--   1 if a line is of release 1.1, which lacks the plain spellings}.
local function search()
  local start, page_size, before, oldest_ms = unpack(cmsgpack.unpack(ARGV[1]))
  local texts, ids, from, to, heading = unpack(cmsgpack.unpack(ARGV[2]))
  local ID_DIGITS, LINE_END = 32, 255
  local find, sub, byte = string.find, string.sub, string.byte

  local lines = redis.call('LRANGE', KEYS[1], start, start + page_size - 1)
  local function position(number)
    local milliseconds, sequence = struct.unpack(POSITION, lines[number])
    return {milliseconds, sequence}
  end
  local function is_before(one, other)
    return one[1] < other[1] or one[1] == other[1] and one[2] < other[2]
  end

  local first, last = 1, #lines
  if last > 0 and not is_before(position(last), before) then first = last + 1 end
  while first <= last and not is_before(position(first), before) do first = first + 1 end
  while last >= first and position(last)[1] < oldest_ms do last = last - 1 end

  local sought, by_id, text_count = {}, #ids > 0, #texts
  for _, id in ipairs(ids) do sought[id] = true end
  local matches, found, is_outdated = 0, {}, 0
  for number = first, last do
    local line, is_match = lines[number], true
    if heading then is_match = find(line, heading, TEXT_STARTS, true) end
    if (not heading or number == last) and byte(line, -1) ~= LINE_END then is_outdated = 1 end
    if by_id and is_match then
      local id = sub(line, TEXT_STARTS, TEXT_STARTS + ID_DIGITS - 1)
      is_match = sought[id]
      if is_match then sought[id] = nil end
    end
    for text = 1, text_count do
      if not is_match then break end
      is_match = find(line, texts[text], TEXT_STARTS, true)
    end
    if is_match and heading and text_count > 0 then
      is_match = has_in_own_part(line, heading, texts)
    end
    if is_match then
      if matches >= from and matches < to then found[#found + 1] = position(number) end
      matches = matches + 1
    end
  end

  local not_met = {}
  for id in pairs(sought) do not_met[#not_met + 1] = id end
  local next_before, more = last >= first and position(last) or before, last == page_size and 1 or 0
  return {matches, found, not_met, next_before, more, is_outdated}
end

-- Add lines to the old end of the history's index, unless that end has changed since it was read.
-- KEYS: the index, the count of its memory, the history.
-- ARGV: one MessagePack array: the position of the last line or [0, 0], the lines, their memory.
local function index_older()
  local index, bytes, history = unpack(KEYS)
  local expected, lines, memory = unpack(cmsgpack.unpack(ARGV[1]))
  local expected_milliseconds, expected_sequence = unpack(expected)

  local last, milliseconds, sequence = redis.call('LINDEX', index, -1), 0, 0
  if last then milliseconds, sequence = struct.unpack(POSITION, last) end
  if milliseconds ~= expected_milliseconds or sequence ~= expected_sequence then return 0 end

  if not last then redis.call('DEL', bytes) end
  redis.call('RPUSH', index, unpack(lines))
  redis.call('INCRBY', bytes, memory)
  local lifetime = redis.call('PTTL', history)
  if lifetime ~= -1 then
    for _, key in ipairs({index, bytes}) do redis.call('PEXPIRE', key, math.max(lifetime, 0)) end
  end
  return 1
end

-- XDEL only marks an entry: its bytes stay in the stream, and in the files that Redis writes.
-- This copies one more page of the other entries to a new stream, which replaces the old one
-- once it has them all. Until then, it returns the position of the last that it copied.
-- KEYS: history, its copy.  ARGV: entries a page, and edits to make on the way, as MessagePack.
--   Each is a position, the summary and details that are expected there, and the new ones.
local function copy_page()
  local history, copy, page_size = KEYS[1], KEYS[2], tonumber(ARGV[1])
  local edits = {}
  for _, edit in ipairs(cmsgpack.unpack(ARGV[2])) do
    edits[edit[1]] = {old = edit[2], new = edit[3]}
  end
  local last = redis.call('XREVRANGE', copy, '+', '-', 'COUNT', 1)[1]
  local start = last and '(' .. last[1] or '-'
  local page = redis.call('XRANGE', history, start, '+', 'COUNT', page_size)
  for _, entry in ipairs(page) do
    local position, fields = unpack(entry)
    local edit, _, summary, _, details = edits[position], unpack(fields)
    if edit and edit.old[1] == summary and edit.old[2] == (details or '') then
      fields = {'e', edit.new[1], 'd', edit.new[2]}
    end
    redis.call('XADD', copy, position, unpack(fields))
  end

  local lifetime = redis.call('PTTL', history)
  if lifetime ~= -1 then redis.call('PEXPIRE', copy, math.max(lifetime, 0)) end
  if #page == page_size then return page[#page][1] end
  redis.call('UNLINK', history)
  if redis.call('EXISTS', copy) == 1 then redis.call('RENAME', copy, history) end
  return false
end
