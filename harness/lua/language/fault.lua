-- ls.fault, and what fault_file.c calls. Only a fault's own Lua state has this module, so neither a
-- case nor a judge can tell that a fault is there.
local api = require "api"
local calls = require "fault_call"
local native = require "native"
local operand = require "fault_operand"
local outcome = require "outcome"
local programs = require "fault_program"
local sandbox = require "sandbox"
local schema = require "schema"
local text = require "text"

sandbox.modules.lockstep = require "lockstep"

local fault = {}

local rewriter = schema.kind("function", "fun(program: lockstep.FaultProgram)", "a function")
local wrapper = schema.kind("function", "fun(call: lockstep.FaultCall)", "a function")

local declared, declared_at

api.ls.define{"fault", "Declares the [fault](../faults.md) of a fault's file. Unstable.",
  takes = {{"fault", schema.record("Fault", {
    {"title", schema.name, "What goes wrong, in one line.", required = true},
    {"source", schema.name, "The address of its public report."},
    {"tags", schema.names, "Cases with the most of these tags are tried first.", default = {}},
    {"rewrite", rewriter, "Gets each rank's training step, in the order of the ranks."},
    {"restore", rewriter, "Gets each rank's program that loads a checkpoint."},
    {"ops", schema.map(wrapper, "a table from op names to functions"),
      "Each function is called after the device has run that op.", default = {}},
  })}},
  run = function(given)
    if declared then outcome.mistake("the file already declares a fault, at %s", declared_at) end
    given.wrapped = text.sorted_keys(given.ops)
    for _, kind in ipairs(given.wrapped) do operand.attr_names(kind) end
    if not (given.rewrite or given.restore or given.wrapped[1]) then
      outcome.mistake("ls.fault needs rewrite, restore or ops")
    end
    declared, declared_at = given, native.where()
  end}

local function protected(source, fn, ...)
  local ok, result = sandbox.call(source, fn, ...)
  if not ok then error(result, 0) end
  return result
end

--- Runs the file. Returns its fault with `wrapped`, the names of its ops; or nil.
function fault.load(path, library, state_prefix)
  programs.state_prefix = state_prefix
  protected(path .. ":1", sandbox.run_file, path, library)
  return declared
end

function fault.rewrite(key, facts)
  if declared[key] then protected(declared_at, programs.edit, facts, declared[key]) end
end

--- Returns the replaced outputs, by number.
function fault.spoil(facts)
  return protected(declared_at, calls.spoil, facts, declared.ops[facts.kind])
end

return fault
