-- ls.case, and the list of a file's cases: one for each point of each matrix.
local api = require "api"
local native = require "native"
local outcome = require "outcome"
local schema = require "schema"
local text = require "text"

local cases = {
  definitions = {}, -- {name, source, options, body}, by the order of the ls.case calls
  only = nil,       -- when set, the number of the one definition that is needed
  open = true,      -- until the file has been loaded
}

local MOST_CASES = 100000
local MOST_POINTS = 10000

local options_kind = schema.record("CaseOptions", {
  {"tags", schema.names, "For `--tags`. One tagged `slow` runs only with `--all`.", default = {}},
  {"matrix", schema.map(schema.list(schema.any, "a list of one or more values", 1),
    "a table of named lists"),
    "The case runs once for each combination, which it gets as `p`.", default = {}},
  {"allow", schema.list(schema.word{"nonfinite", "zero", "unused"}, "a list of words"),
    "Waives rules against an empty pass.", default = {}},
  {"timeout", schema.positive, "Seconds, in place of `--timeout`."},
})

local body_kind = schema.kind("function", "fun(t: lockstep.Test, p: table<string, any>)",
  "a function of t and p")

-- The file is run again for each case. Its matrix was checked when it was listed, and checking it
-- for each point would take time as the square of their number.
local function check_options(options)
  local matrix = cases.only and type(options) == "table" and options.matrix
  if not matrix then return options_kind.check(options, "ls.case: options") end
  local rest = {}
  for key, value in pairs(options) do rest[key] = key ~= "matrix" and value or nil end
  local checked = options_kind.check(rest, "ls.case: options")
  checked.matrix = {} -- a copy, since the file may go on to change its own
  for key, values in pairs(matrix) do
    checked.matrix[key] = table.move(values, 1, #values, 1, {})
  end
  return checked
end

local calls = 0

api.ls.define{"case", "Declares a case. `options` may be left out.",
  takes = {
    {"name", schema.string},
    {"options", schema.either(schema.unchecked(options_kind), body_kind), optional = true},
    {"body", body_kind, optional = true},
  },
  run = function(name, options, body)
    if not cases.open then outcome.mistake("ls.case cannot be called inside a case") end
    calls = calls + 1
    if calls > MOST_CASES then outcome.mistake("a file may have at most %d cases", MOST_CASES) end
    if cases.only and cases.only ~= calls then return end
    if type(options) == "function" and not body then options, body = nil, options end
    if name == "" then outcome.mistake("ls.case: the name is empty") end
    if not body then outcome.mistake("ls.case: the last argument must be a function of t") end
    cases.definitions[calls] = {
      name = name, source = native.where(), body = body, options = check_options(options or {}),
    }
  end}

local function count_points(definition)
  local count = 1.0
  for _, values in pairs(definition.options.matrix) do count = count * #values end
  if count > MOST_POINTS then
    outcome.mistake_at(definition.source, "the matrix has %.0f points; the limit is %d", count,
      MOST_POINTS)
  end
  return math.tointeger(count)
end

-- For each key, the position of its value at a point. Points count from 0; the last key in
-- alphabetical order changes fastest.
local function positions(matrix, keys, point)
  local chosen = {}
  for index = #keys, 1, -1 do
    local length = #matrix[keys[index]]
    chosen[keys[index]], point = point % length + 1, point // length
  end
  return chosen
end

local function label_of(value)
  return type(value) == "string" and value
    or type(value) == "function" and "function" or text.show(value)
end

--- A text that tells whether a point is still the one that was listed. A module that gives the
--- matrix its values may have been edited since.
function cases.signature(definition, point)
  local matrix, parts = definition.options.matrix, {definition.source, definition.name}
  local keys = text.sorted_keys(matrix)
  local chosen = positions(matrix, keys, point)
  for _, key in ipairs(keys) do
    parts[#parts + 1] = key .. "=" .. label_of(matrix[key][chosen[key]]) .. "/" .. #matrix[key]
  end
  return (table.concat(parts, ","):gsub("\0", "\\0"))
end

-- Values that read alike, such as functions, are told apart by their positions.
local function labels_of(values)
  local labels, uses = {}, {}
  for index, value in ipairs(values) do
    labels[index] = label_of(value)
    uses[labels[index]] = (uses[labels[index]] or 0) + 1
  end
  for index, label in ipairs(labels) do
    if uses[label] > 1 then labels[index] = label .. "#" .. index end
  end
  return labels
end

local function add_points(list, file_label, number, definition)
  local options, labels = definition.options, {}
  local keys = text.sorted_keys(options.matrix)
  for _, key in ipairs(keys) do labels[key] = labels_of(options.matrix[key]) end
  for point = 0, count_points(definition) - 1 do
    local chosen, texts, parts = positions(options.matrix, keys, point), {}, {}
    for index, key in ipairs(keys) do
      texts[index] = labels[key][chosen[key]]
      parts[index] = key .. "=" .. texts[index]
    end
    local suffix = #parts > 0 and "[" .. table.concat(parts, ",") .. "]" or ""
    list[#list + 1] = {
      id = file_label .. "::" .. definition.name .. suffix,
      name = definition.name, source = definition.source, tags = options.tags,
      timeout = options.timeout, keys = keys, texts = texts, definition = number, point = point,
      signature = cases.signature(definition, point),
    }
  end
end

function cases.list(file_label)
  local list, sources = {}, {}
  for number, definition in ipairs(cases.definitions) do
    add_points(list, file_label, number, definition)
    if #list > MOST_CASES then
      outcome.mistake_at(definition.source, "a file may have at most %d cases", MOST_CASES)
    end
  end
  for _, case in ipairs(list) do
    if sources[case.id] then
      outcome.mistake_at(case.source, 'there is already a case named "%s", at %s', case.name,
        sources[case.id])
    end
    sources[case.id] = case.source
  end
  return list
end

--- The `p` of a point. A misspelt key would silently turn an option off, so it is refused.
function cases.parameters(definition, point)
  local matrix, p = definition.options.matrix, {}
  local keys = text.sorted_keys(matrix)
  for key, position in pairs(positions(matrix, keys, point)) do p[key] = matrix[key][position] end
  return setmetatable(p, {__index = function(_, key)
    outcome.mistake("the matrix has no key %s%s", text.show(key), text.suggest(key, keys))
  end})
end

return cases
