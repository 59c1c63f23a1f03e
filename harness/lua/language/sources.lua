-- Where the elements of inputs, parameters and constants come from.
local api = require "api"
local outcome = require "outcome"
local sandbox = require "sandbox"
local schema = require "schema"
local text = require "text"

local ls = api.ls
local Source = api.class("Source", "source", "a source such as ls.normal(0, 1)",
  "Draws depend only on seed, name, step and index. They are made in f32, then converted.")

function Source.describe(source)
  if source.kind == "file" then return ("file(%s)"):format(source.key) end
  local numbers = {source.a and text.number(source.a), source.b and text.number(source.b)}
  return ("%s(%s)"):format(source.kind, table.concat(numbers, ","))
end

ls.define{"normal", "Normally distributed.",
  takes = {{"mean", schema.finite, default = 0}, {"std", schema.non_negative, default = 1}},
  returns = Source,
  run = function(mean, std) return {kind = "normal", a = mean, b = std} end}

ls.define{"uniform", "Uniform between `lo` and `hi`.",
  takes = {{"lo", schema.finite, default = 0}, {"hi", schema.finite, default = 1}},
  returns = Source,
  run = function(lo, hi)
    if lo > hi then outcome.mistake("ls.uniform: lo (%s) is above hi (%s)", lo, hi) end
    return {kind = "uniform", a = lo, b = hi}
  end}

ls.define{"integers", "Uniform i64 from `lo` to `hi - 1`.",
  takes = {{"lo", schema.integer()}, {"hi", schema.integer()}},
  returns = Source,
  run = function(lo, hi)
    if lo >= hi then outcome.mistake("ls.integers: lo (%d) must be below hi (%d)", lo, hi) end
    return {kind = "integers", a = lo, b = hi}
  end}

ls.define{"xavier", "Uniform within ±sqrt(6 / (fan in + fan out)).",
  returns = Source,
  run = function() return {kind = "xavier"} end}

ls.define{"fill", "The same value everywhere.",
  takes = {{"value", schema.real}},
  returns = Source,
  run = function(value) return {kind = "fill", a = value} end}

ls.define{"file", "A tensor of a safetensors file. A relative path starts at the case's folder.",
  takes = {{"path", schema.name}, {"key", schema.name}},
  returns = Source,
  run = function(path, key) return {kind = "file", path = sandbox.resolve(path), key = key} end}

-- A list may be long, so its items are checked without making a path for each.
local function list_source(list, path)
  local count = 0
  for key, value in next, list do
    if type(value) ~= "number" then
      outcome.mistake("%s must be a flat list of numbers, but item %s is %s", path, text.show(key),
        text.show(value))
    end
    count = count + 1
  end
  for index = 1, count do
    if not rawget(list, index) then return nil end
  end
  return {kind = "list", list = table.move(list, 1, count, 1, {})}
end

local numbers = schema.plain_table("number[]", "a flat list of numbers", list_source)

return {Source = Source, any = schema.either(Source, numbers)}
