-- What a fault's `rewrite` and `restore` are given: one rank's program, its ops and its values.
local api = require "api"
local native = require "native"
local operand = require "fault_operand"
local outcome = require "outcome"
local schema = require "schema"

local programs = {state_prefix = ""}

-- Its state also has `edit`, for the native functions; `states`, of its ops and values by pointer;
-- and `cursor`: new ops go before cursor.before, or at the end, and take the site of cursor.site.
local Program = api.class("FaultProgram", "program", "a program",
  "One rank's program, as a fault sees it. `lockstep explain` prints one. Unstable.")
local Op = api.class("FaultOp", "op", "an op", "An op of that program. Unstable.")
local Value = api.class("FaultValue", "value", "a program's value",
  "A value of that program. `+ - * /` and the calls that make a value add ops. Unstable.")

-- A pointer is good only while its program is being rewritten, and its op is in that program.
local function edit_of(program)
  return program.edit or outcome.mistake("a program cannot be used after its function has returned")
end

local function pointer_of(state, program)
  edit_of(state.program)
  edit_of(program or state.program) -- only one is open at a time, so they are the same
  if state.removed then outcome.mistake("this op has been removed") end
  return state.pointer
end

-- Fields are read from the program each time, so that they follow its changes.
local function state_of(program, pointer, fields)
  program.states[pointer] = program.states[pointer] or setmetatable(
    {program = program, pointer = pointer, object = false, removed = false}, fields)
  return program.states[pointer]
end

local op_fields, value_fields = {}, {}

local function wrap_all(class, program, pointers)
  local objects, fields = {}, class == Op and op_fields or value_fields
  for index, pointer in ipairs(pointers) do
    objects[index] = class.wrap(state_of(program, pointer, fields))
  end
  return objects
end

local axis_names = {}
for number, axis in ipairs(native.axes()) do axis_names[number] = axis.name end

local function mesh_axis(facts)
  return operand.attr_names(facts.kind).ints[2] == "size" and axis_names[facts.ints[1]] or nil
end

function op_fields.__index(op, key)
  edit_of(op.program)
  local facts = native.describe_op(op.pointer)
  if key == "inputs" or key == "outputs" then return wrap_all(Value, op.program, facts[key]) end
  if key == "attrs" then return operand.name_attrs(facts.kind, facts) end
  if key == "over" then return mesh_axis(facts) end
  return facts[key]
end

function value_fields.__index(value, key)
  local facts = native.describe_value(pointer_of(value))
  if key == "producer" then return wrap_all(Op, value.program, {facts.producer})[1] end
  return facts[key]
end

local function move_cursor(op, after)
  local pointer = pointer_of(op)
  op.program.cursor = {before = not after and pointer or after and op.next or nil, site = pointer}
end

local function cursor_of(program)
  return program.cursor or outcome.mistake("say where new ops go, with op:before() or op:after()")
end

local function emit(program, kind, inputs, args)
  local pointers, cursor = {}, cursor_of(program)
  for index, input in ipairs(inputs) do pointers[index] = pointer_of(input, program) end
  local op = outcome.need(
    native.insert_op(edit_of(program), cursor.before, cursor.site, kind, pointers, args))
  local output = native.describe_op(op).outputs[1]
  return output and state_of(program, output, value_fields)
end

local function redirect(old, new, readers)
  for _, reader in ipairs(readers) do
    for index, input in ipairs(native.describe_op(reader).inputs) do
      if input == old.pointer then
        native.set_input(edit_of(old.program), reader, index, pointer_of(new, old.program))
      end
    end
  end
end

local function readers_of(value)
  return native.program_ops(edit_of(value.program), pointer_of(value))
end

local function take_out(op)
  local cursor = op.program.cursor
  local pointer = pointer_of(op)
  if cursor and cursor.before == pointer then cursor.before = op.next end
  return edit_of(op.program), pointer
end

local phase = schema.word{"forward", "recompute", "backward", "update"}
local axis = schema.word(axis_names)
local ops, values = schema.list(Op), schema.list(Value)
local change = schema.kind("function", "fun(x: lockstep.FaultValue): lockstep.FaultValue",
  "a function from the old value to the new")

Program.fields = {
  {"rank", schema.integer(), "Its tp index counts fastest, then ep, dp and pp."},
  {"micro_batches", schema.integer(), "The job's."},
  {"sync", schema.string, "The job's."},
  {"zero", schema.integer(), "The job's, or 0."},
  {"sequence", schema.boolean, "The job's."},
  {"half", schema.string, "AMP's type; nil without AMP."},
}

Program.define{"find", "The ops that pass the filter, in the order in which they run.",
  takes = {{"filter", default = {}, schema.record("FaultFilter", {
    {"kind", schema.either(schema.name, schema.names), "An op's name, or several."},
    {"name", schema.name, "A glob for `op.name`."},
    {"phase", phase, "The part of the step."},
    {"micro", schema.integer(0), "The micro-batch."},
    {"over", axis, "A collective's axis of the mesh."},
  })}},
  returns = ops,
  run = function(program, filter)
    local kinds, found = {}, {}
    for _, kind in ipairs(type(filter.kind) == "string" and {filter.kind} or filter.kind or {}) do
      kinds[kind] = operand.attr_names(kind)
    end
    for _, pointer in ipairs(native.program_ops(edit_of(program))) do
      local op = native.describe_op(pointer)
      if (not filter.kind or kinds[op.kind]) and op.phase == (filter.phase or op.phase)
        and op.micro == (filter.micro or op.micro)
        and (not filter.over or mesh_axis(op) == filter.over)
        and (not filter.name or op.name and native.matches(filter.name, op.name)) then
        found[#found + 1] = pointer
      end
    end
    return wrap_all(Op, program, found)
  end}

local function state_name(program, key)
  return programs.state_prefix .. program.rank .. "/" .. key
end

Program.define{"remember", "Keeps a value for the next step. No judge sees it.",
  takes = {{"key", schema.name}, {"value", Value}},
  run = function(program, key, value)
    emit(program, "fetch", {value}, {name = state_name(program, key)})
  end}

Program.define{"recall", "What the step before remembered, or zeros, of the type of `like`.",
  takes = {{"key", schema.name}, {"like", Value}},
  returns = Value,
  run = function(program, key, like)
    return emit(program, "feed", {},
      {name = state_name(program, key), dtype = like.dtype, shape = like.shape})
  end}

Op.fields = {
  {"kind", schema.name, "As [ops.md](ops.md) names it."},
  {"name", schema.name, "Of a feed or fetch; of the parameter, for an op of its update; or nil."},
  {"phase", phase, "The part of the step."},
  {"scope", schema.string, "Its blocks, joined by dots."},
  {"micro", schema.integer(), "The micro-batch, from 0."},
  {"over", axis, "A collective's axis of the mesh; or nil."},
  {"attrs", operand.attrs, "Its attributes, by name."},
  {"inputs", values, "From 1."},
  {"outputs", values, "From 1."},
}

Op.define{"before", "New ops go just before this one.",
  run = function(op) move_cursor(op, false) end}
Op.define{"after", "New ops go just after this one.",
  run = function(op) move_cursor(op, true) end}

Op.define{"move", "Moves it to where new ops go.",
  run = function(op)
    local edit, pointer = take_out(op)
    native.move_op(edit, pointer, cursor_of(op.program).before)
  end}

Op.define{"set", "Changes attributes, or its `name`.",
  takes = {{"attrs", operand.attrs}},
  run = function(op, changes)
    if changes.dtype or changes.shape then
      outcome.mistake("op:set cannot change a result's dtype or shape")
    end
    local attrs = op.attrs
    attrs.name = op.name
    for key, value in pairs(changes) do attrs[key] = value end
    native.set_args(edit_of(op.program), pointer_of(op), operand.number_attrs(op.kind, attrs))
  end}

Op.define{"change_input", "Makes it read another value, or what a function makes of the old one.",
  takes = {{"input", schema.integer(1)}, {"new", schema.either(Value, change)}},
  run = function(op, index, new)
    local old = op.inputs[index] or outcome.mistake("%s has no input %d", op.kind, index)
    move_cursor(op, false)
    if type(new) == "function" then new = Value.check(new(old), "the new input") end
    native.set_input(edit_of(op.program), pointer_of(op), index, pointer_of(new, op.program))
  end}

Op.define{"bypass", "Removes it. Whatever read its first output reads one of its inputs.",
  takes = {{"input", schema.integer(1), default = 1}},
  run = function(op, index)
    local input, output = op.inputs[index], op.outputs[1]
    if not (input and output) then
      outcome.mistake("%s has no input %d, or no output", op.kind, index)
    end
    output = Value.check(output)
    redirect(output, Value.check(input), readers_of(output))
    native.remove_op(take_out(op))
    op.removed = true
  end}

operand.equip(Value, function(x, kind, inputs, args)
  return emit(x.program, kind, inputs, args) or outcome.mistake("%s has no output", kind)
end)
table.insert(Value.fields, {"producer", Op, "The op that writes it."})
for number, name in ipairs(axis_names) do
  table.insert(Program.fields, 1 + number, {name, schema.integer(), "The job's."})
  table.insert(Value.fields,
    {"split_" .. name, schema.boolean, ("Whether each %s rank has only a part."):format(name)})
end

Value.define{"readers", "The ops that read it.",
  returns = ops,
  run = function(value) return wrap_all(Op, value.program, readers_of(value)) end}

Value.define{"replace", "Makes all its readers read what a function makes of it.",
  takes = {{"new", change}},
  run = function(value, new)
    local readers = readers_of(value)
    move_cursor(Op.check(value.producer), true)
    redirect(value, Value.check(new(Value.wrap(value)), "the new value"), readers)
  end}

--- Shows a program to a fault's function.
function programs.edit(program, rewriter)
  program.states = {}
  local _ <close> = setmetatable({}, {__close = function() program.edit = nil end})
  rewriter(Program.wrap(program))
end

return programs
