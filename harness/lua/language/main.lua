-- What case_file.c calls. Each call has a Lua state of its own, so no case can affect another.
local cases = require "cases"
local native = require "native"
local outcome = require "outcome"
local sandbox = require "sandbox"

sandbox.modules.lockstep = require "lockstep"

local Test = require("runs").Test

local main = {}

--- Returns the file's cases, or raises its first mistake.
function main.list(file)
  local ok, result = sandbox.call(file.path .. ":1", function()
    sandbox.run_file(file.path, file.library)
    return cases.list(file.label)
  end)
  return ok and result or error(result, 0)
end

--- What a failure's `judge` may be, besides a judge: an assertion, or a rule of the language.
function main.assertions()
  local names = {"empty", "expect_fail"}
  for _, method in ipairs(Test.declared) do names[#names + 1] = method[1] end
  return {names = names}
end

local function set_of(list)
  local set = {}
  for _, item in ipairs(list) do set[item] = true end
  return set
end

local function run_body(file, case)
  cases.only, sandbox.quiet = case.definition, true
  sandbox.run_file(file.path, file.library)
  cases.open, sandbox.quiet = false, false
  local definition = cases.definitions[case.definition]
  if not definition or cases.signature(definition, case.point) ~= case.signature then
    outcome.mistake_at(case.source, "the file has changed since its cases were listed")
  end
  local seed, options = native.context().seed, definition.options
  math.randomseed(seed)
  local t = Test.wrap{seed = seed, allow = set_of(options.allow), slow = set_of(options.tags).slow}
  definition.body(t, cases.parameters(definition, case.point))
  outcome.conclude()
end

--- Returns {status, assertions}, with the fields of outcome.ending unless the case passed.
function main.run(file, case)
  local ok, message = sandbox.call(case.source, run_body, file, case)
  local result = outcome.ending or {status = "pass"}
  if not outcome.ending and not ok then
    result = {status = "error", mistake = true, message = message}
    result.case_source = outcome.split(message)
  elseif not outcome.ending and outcome.assertions == 0 then
    result = {status = "fail", judge = "empty",
      message = "the case asserts nothing; it needs an assertion such as t:identical or t:check"}
  end
  result.message = result.message and result.message:gsub("\0", "\\x00")
  result.assertions, result.case_source = outcome.assertions, result.case_source or case.source
  result.job = outcome.reproduction
  return result
end

return main
