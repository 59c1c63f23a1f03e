-- Kinds of values. A kind checks what a user passed, and describes itself for the manual and for
-- editors:
--   check(value, path)  returns the value in its normal form, or raises a mistake that names `path`
--   fits(value)         whether the value has the right Lua type, to choose among kinds
--   wants               words for messages
--   annotation          its LuaLS type
local native = require "native"
local outcome = require "outcome"
local text = require "text"

local schema = {records = {}}

local function refuse(kind, value, path)
  outcome.mistake("%s must be %s, not %s", path, kind.wants, text.show(value))
end

--- A kind of one Lua type. `normal` returns the normal form, or nil to refuse.
function schema.kind(lua_type, annotation, wants, normal)
  local kind = {annotation = annotation, wants = wants}
  function kind.fits(value)
    return type(value) == lua_type
  end
  function kind.check(value, path)
    if not kind.fits(value) then refuse(kind, value, path) end
    if not normal then return value end
    local result = normal(value, path)
    if result == nil then refuse(kind, value, path) end
    return result
  end
  return kind
end

-- Tables that are not lockstep's own objects, whose metatables are hidden behind a name.
function schema.plain_table(annotation, wants, normal)
  local kind = schema.kind("table", annotation, wants, normal)
  function kind.fits(value)
    return type(value) == "table" and type(getmetatable(value)) ~= "string"
  end
  return kind
end

function schema.number(wants, holds)
  return schema.kind("number", "number", wants, function(x) return holds(x) and x or nil end)
end

function schema.integer(least, most)
  local wants = most and ("an integer from %d to %d"):format(least, most)
    or least and ("an integer of at least %d"):format(least) or "an integer"
  return schema.kind("number", "integer", wants, function(x)
    x = math.tointeger(x)
    return x and x >= (least or x) and x <= (most or x) and x or nil
  end)
end

--- One of some words, in upper or lower case.
function schema.word(words)
  local quoted = '"' .. table.concat(words, '"|"') .. '"'
  local wants = quoted:gsub("|([^|]*)$", " or %1"):gsub("|", ", ")
  return schema.kind("string", quoted, wants, function(word, path)
    for _, known in ipairs(words) do
      if known:lower() == word:lower() then return known end
    end
    outcome.mistake('%s must be %s, not "%s"%s', path, wants, word, text.suggest(word, words))
  end)
end

--- One of the element types for whose {name, floating, half} `wanted` holds, in any of the
--- frameworks' spellings.
function schema.dtype_that(wanted)
  local names = {}
  for _, dtype in ipairs(native.dtypes()) do
    if wanted(dtype) then names[#names + 1] = dtype.name end
  end
  local kind = schema.word(names)
  local check = kind.check
  function kind.check(value, path)
    return check(type(value) == "string" and native.dtype(value) or value, path)
  end
  return kind
end

function schema.list(item, wants, least, most)
  local annotation = item.annotation
  if annotation:find("[|(]") then annotation = "(" .. annotation .. ")" end
  return schema.plain_table(annotation .. "[]", wants, function(list, path)
    local count = 0
    for _ in next, list do count = count + 1 end
    if count < (least or 0) or count > (most or count) then return nil end
    local items = {}
    for index = 1, count do
      if rawget(list, index) == nil then return nil end
      items[index] = item.check(list[index], path .. "[" .. index .. "]")
    end
    return items
  end)
end

--- A table from strings to values of one kind.
function schema.map(item, wants)
  return schema.plain_table("table<string, " .. item.annotation .. ">", wants, function(map, path)
    local items = {}
    for _, key in ipairs(text.sorted_keys(map)) do
      if type(key) ~= "string" then return nil end
      items[key] = item.check(map[key], path .. "." .. key)
    end
    return items
  end)
end

--- The first of some kinds that fits.
function schema.either(...)
  local kinds, annotations, wants = {...}, {}, {}
  for index, kind in ipairs(kinds) do
    annotations[index], wants[index] = kind.annotation, kind.wants
  end
  local either = {annotation = table.concat(annotations, "|"), wants = table.concat(wants, ", or ")}
  function either.fits(value)
    for _, kind in ipairs(kinds) do
      if kind.fits(value) then return kind end
    end
    return false
  end
  function either.check(value, path)
    return (either.fits(value) or refuse(either, value, path)).check(value, path)
  end
  return either
end

--- Checks an argument or field {name, kind, default =, required =}. False stands for absent
--- wherever it is not a value of the kind.
function schema.check_field(field, value, path)
  local kind = field[2]
  if value == false and not field.required and not kind.fits(false) then value = nil end
  if value == nil then value = field.default end
  if value == nil and not field.required then return nil end
  if value == nil then outcome.mistake("%s is missing; it must be %s", path, kind.wants) end
  return kind.check(value, path)
end

--- A table of options. Each field is {name, kind, meaning, default =, required =}.
function schema.record(name, fields)
  local names, known = {}, {}
  for index, field in ipairs(fields) do
    names[index], known[field[1]] = field[1], true
  end
  local wants = "a table with the keys " .. table.concat(names, ", ")
  local record = schema.plain_table("lockstep." .. name, wants, function(given, path)
    for _, key in ipairs(text.sorted_keys(given)) do
      if type(key) ~= "string" then return nil end
      if not known[key] then
        outcome.mistake('%s has no key "%s"%s', path, key, text.suggest(key, names))
      end
    end
    local result = {}
    for _, field in ipairs(fields) do
      result[field[1]] = schema.check_field(field, given[field[1]], path .. "." .. field[1])
    end
    return result
  end)
  record.name, record.fields = name, fields
  table.insert(schema.records, record)
  return record
end

--- A kind that is described as `kind`, but leaves the checking to whoever takes the value.
function schema.unchecked(kind)
  return schema.plain_table(kind.annotation, "a table")
end

schema.any = {annotation = "any", wants = "a value"}
function schema.any.fits() return true end
function schema.any.check(value) return value end

schema.boolean = schema.kind("boolean", "boolean", "true or false")
schema.string = schema.kind("string", "string", "a string")
schema.callable = schema.kind("function", "function", "a function")
schema.real = schema.kind("number", "number", "a number")
schema.finite = schema.number("a finite number", function(x) return math.abs(x) < math.huge end)
schema.positive = schema.number("a positive number", function(x) return x > 0 and x < math.huge end)
schema.non_negative = schema.number("a number of at least 0",
  function(x) return x >= 0 and x < math.huge end)
schema.name = schema.kind("string", "string", "a name: not empty, and with no NUL byte",
  function(name) return #name > 0 and not name:find("\0", 1, true) and name or nil end)
schema.names = schema.list(schema.name, "a list of names")
schema.any_dtype = schema.dtype_that(function() return true end)
schema.float_dtype = schema.dtype_that(function(dtype) return dtype.floating end)
schema.float_or_fp8 = schema.dtype_that(function(dtype) return dtype.floating or dtype.fp8 end)
schema.shape = schema.list(schema.integer(0),
  ("a list of at most %d lengths"):format(native.limits.axes), 0, native.limits.axes)

return schema
