-- What a fault's `ops` are given: one call of a device's op, with copies of its tensors.
local api = require "api"
local native = require "native"
local operand = require "fault_operand"
local outcome = require "outcome"
local schema = require "schema"
local text = require "text"

local calls = {}

local Call = api.class("FaultCall", "call", "a call",
  "An op that the device has just run, as a fault sees it. Unstable.")
-- Its state is {handle, dtype, shape}.
local Tensor = api.class("FaultTensor", "data", "a call's tensor",
  "A tensor of a call, or one made from it with the exact kernels. `+ - * /` work. Unstable.")

operand.equip(Tensor, function(_, kind, inputs, args)
  return outcome.need(native.compute(kind, inputs, args))[1]
end)

Tensor.define{"values", "Its elements, as a flat row-major list.",
  returns = schema.list(schema.real),
  run = function(x) return native.elements(x, false) end}

Tensor.define{"bits", "The same, with each element's bits as an integer.",
  returns = schema.list(schema.integer()),
  run = function(x) return native.elements(x, true) end}

Tensor.define{"with_bits", "One of the same type and shape that holds these bits.",
  takes = {{"bits", schema.unchecked(schema.list(schema.integer()))}},
  returns = Tensor,
  run = native.from_bits}

local tensors = schema.list(Tensor)
Call.fields = {
  {"step", schema.integer(), "From 1; 0 outside a job."},
  {"rank", schema.integer(), "For a collective, that of its first member."},
  {"attrs", operand.attrs, "The op's attributes, by name."},
  {"inputs", tensors, "For a collective, one for each member."},
  {"outputs", tensors, "What the device gave."},
  {"stale", tensors, "What the outputs' memory held before."},
}

local function type_text(x)
  return x.dtype .. text.shape(x.shape)
end

Call.define{"give", "Makes the device give this in place of an output, counted from 1.",
  takes = {{"output", schema.integer(1)}, {"data", Tensor}},
  run = function(call, number, x)
    local wanted = call.types[number] or outcome.mistake("%s has no output %d", call.kind, number)
    if type_text(x) ~= wanted then
      outcome.mistake("output %d of %s is %s, not %s", number, call.kind, wanted, type_text(x))
    end
    call.given[number] = x
  end}

--- Shows the call to a fault's function, and returns what it gave, by output.
function calls.spoil(call, wrapper)
  call.attrs, call.types, call.given = operand.name_attrs(call.kind, call), {}, {}
  for number, output in ipairs(call.outputs) do call.types[number] = type_text(output) end
  for _, list in ipairs{call.inputs, call.outputs, call.stale} do
    for index, tensor in ipairs(list) do list[index] = Tensor.wrap(tensor) end
  end
  wrapper(Call.wrap(call))
  return call.given
end

return calls
