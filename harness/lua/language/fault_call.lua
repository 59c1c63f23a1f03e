-- What a fault's `ops` are given: one call of a device's op, with copies of its tensors.
local api = require "api"
local graph = require "graph"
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

local function count_of(x)
  return math.tointeger(graph.elements(x.shape))
end

-- A list costs 16 bytes for each element, so on a large tensor a fault should ask for a stretch.
local function define_lists(name, as_bits, item, reads, writes)
  Tensor.define{name, reads,
    takes = {
      {"first", schema.integer(1), default = 1}, {"count", schema.integer(0), optional = true},
    },
    returns = schema.list(item),
    run = function(x, first, count)
      return native.elements(x, as_bits, first - 1, count or count_of(x) - first + 1)
    end}
  Tensor.define{"with_" .. name, writes,
    takes = {
      {name, schema.unchecked(schema.list(item))}, {"first", schema.integer(1), optional = true},
    },
    returns = Tensor,
    run = function(x, list, first)
      return native.patched(x, as_bits, (first or 1) - 1, first and #list or count_of(x), list)
    end}
end

define_lists("values", false, schema.real,
  "Its elements, as a flat row-major list: all, or `count` of them from element `first`.",
  "One of the same type and shape that holds these numbers, rounded. With `first`, they replace "
    .. "only the elements from there on.")
define_lists("bits", true, schema.integer(),
  "As `values`, with each element's bits as an integer. A NaN shows its sign and payload.",
  "As `with_values`, from bits.")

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
