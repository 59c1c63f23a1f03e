-- Values as text, in an order that does not depend on Lua's hashing.
local text = {}

local KEY_ORDER = {number = 1, string = 2, boolean = 3}

--- Numbers, strings and booleans in rising order, then any other keys as Lua finds them.
function text.sorted_keys(map)
  local keys, others = {}, {}
  for key in next, map do
    table.insert(KEY_ORDER[type(key)] and keys or others, key)
  end
  table.sort(keys, function(a, b)
    if type(a) ~= type(b) then return KEY_ORDER[type(a)] < KEY_ORDER[type(b)] end
    if type(a) == "boolean" then return b and not a end
    return a < b
  end)
  return table.move(others, 1, #others, #keys + 1, keys)
end

--- The shortest decimal form that reads back as x.
function text.number(x)
  if x ~= x then return "nan" end
  if math.type(x) == "integer" then return tostring(x) end
  for digits = 15, 16 do
    local short = ("%." .. digits .. "g"):format(x)
    if tonumber(short) == x then return short end
  end
  return ("%.17g"):format(x)
end

local MOST_ITEMS, MOST_DEPTH = 12, 4

local function show(value, depth)
  local kind = type(value)
  if kind == "number" then return text.number(value) end
  if kind == "string" then return '"' .. value .. '"' end
  if kind == "nil" or kind == "boolean" then return tostring(value) end
  if kind ~= "table" then return "a " .. kind end
  if type(getmetatable(value)) == "string" then return tostring(value) end
  if depth > MOST_DEPTH then return "{...}" end
  local items = {}
  for index, key in ipairs(text.sorted_keys(value)) do
    if index > MOST_ITEMS then
      items[index] = "..."
      break
    end
    local name = type(key) == "string" and key or "[" .. show(key, depth + 1) .. "]"
    items[index] = (key == index and "" or name .. "=") .. show(value[key], depth + 1)
  end
  return "{" .. table.concat(items, ",") .. "}"
end

--- Any value, briefly, and with no address in it.
function text.show(value)
  return show(value, 1)
end

function text.shape(shape)
  return "[" .. table.concat(shape, ", ") .. "]"
end

-- Edits from a to b, where swapping two neighbours is one edit.
local function distance(a, b)
  local before, previous = nil, {}
  for j = 0, #b do previous[j] = j end
  for i = 1, #a do
    local row = {[0] = i}
    for j = 1, #b do
      local change = a:byte(i) == b:byte(j) and 0 or 1
      row[j] = math.min(previous[j] + 1, row[j - 1] + 1, previous[j - 1] + change)
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], before[j - 2] + 1)
      end
    end
    before, previous = previous, row
  end
  return previous[#b]
end

local LONGEST_WORD, MOST_CHOICES = 256, 40

-- Two words are near if one holds the other, or if at most a third of the letters must change.
local function nearest(word, words)
  local best, least
  for _, candidate in ipairs(words) do
    local lower = tostring(candidate):lower()
    local related = math.min(#word, #lower) >= 3
      and (lower:find(word, 1, true) or word:find(lower, 1, true))
    local edits = distance(word, lower)
    local near = related or edits <= math.max(#word, #lower, 3) // 3
    edits = edits - (related and 0.5 or 0) -- which decides ties
    if near and (not least or edits < least) then best, least = candidate, edits end
  end
  return best
end

--- The end of a message about an unknown word: the nearest of `words`, or all if none is near.
function text.suggest(word, words)
  local best = nearest(tostring(word):sub(1, LONGEST_WORD):lower(), words)
  if best or #words == 0 then return best and ('; did you mean "%s"?'):format(best) or "" end
  local shown = {}
  for index = 1, math.min(#words, MOST_CHOICES) do shown[index] = tostring(words[index]) end
  local rest = #words > #shown and (" and %d more"):format(#words - #shown) or ""
  return "; the choices are " .. table.concat(shown, ", ") .. rest
end

return text
