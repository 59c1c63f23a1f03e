-- A user's own training commands, as t:script names them, and the assertions about them.
local api = require "api"
local native = require "native"
local outcome = require "outcome"
local sandbox = require "sandbox"
local schema = require "schema"
local text = require "text"

local Test = require("runs").Test

-- Its state is {words, variables, steps}.
local Script = api.class("Script", "script", "a script, as t:script returns",
  "A command that trains with PyTorch. `t:equivalent` and `t:watch` run it.")

function Script.describe(script)
  return table.concat(script.words, " ")
end

local word = schema.either(
  schema.kind("string", "string", "a string with no NUL byte", function(x)
    return not x:find("\0", 1, true) and x or nil
  end),
  schema.kind("number", "number", "a number", text.number))

local options = schema.record("Command", {
  {"steps", schema.integer(1, native.limits.steps), "Ends the command after this many steps."},
  {"env", schema.map(word, "a table of variables"), "More variables for it.", default = {}},
  {"needs", schema.names, "Python packages; without one, the case is unsupported.", default = {}},
})

local words = schema.list(word, "a list of one or more words", 1)

local command = schema.plain_table(options.annotation .. "|" .. words.annotation,
  'a list of words, such as {"python", "train.py"}', function(given, path)
    local listed, named = {}, {}
    for key, value in next, given do
      (type(key) == "string" and named or listed)[key] = value
    end
    local checked = options.check(named, path)
    checked.words = words.check(listed, path)
    return checked
  end)

local function placed(given)
  local beside = given:find("%.py$") and sandbox.resolve(given)
  return beside and not select(3, native.read_file(beside)) and beside or given
end

Test.define{"script", "Names a command by its words. `python` is `$LOCKSTEP_PYTHON` where that is "
    .. "set, and a `.py` file in the case's folder is found there.",
  takes = {{"command", command}},
  returns = Script,
  run = function(_, given)
    local script = {words = {}, variables = {}, steps = given.steps}
    for index, one in ipairs(given.words) do script.words[index] = placed(one) end
    local python = script.words[1]:find("python[%d.]*$") and script.words[1] or "python"
    if python == "python" then python = native.python() end
    if script.words[1] == "python" then script.words[1] = python end
    for _, name in ipairs(text.sorted_keys(given.env)) do
      table.insert(script.variables, name .. "=" .. given.env[name])
    end
    for _, package in ipairs(given.needs) do
      if not native.has_package(script, python, package) then
        outcome.unsupported("this case needs the Python package %s, which %s cannot find; "
          .. "LOCKSTEP_PYTHON names another Python", package, python)
      end
    end
    return script
  end}

Test.define{"watch", "Every op of the script is right, as `lockstep watch` judges it.",
  takes = {{"script", Script}},
  run = function(_, script)
    outcome.asserted(select(2, outcome.need(native.watch_script(script))))
  end}

local scripts = {Script = Script}

--- t:equivalent of two scripts.
function scripts.compare(a, b)
  if a == b then
    outcome.mistake("t:equivalent holds a script against itself; to see whether it repeats, name "
      .. "it twice with t:script")
  end
  outcome.asserted(select(2, outcome.need(native.compare_scripts(a, b))))
end

return scripts
