-- Tracing: each call on a tensor adds an op to the graph that the tensor belongs to.
local api = require "api"
local native = require "native"
local outcome = require "outcome"
local schema = require "schema"
local text = require "text"

local graph = {}

-- Its state is {graph, value, dtype, shape, backward_of}.
local Tensor = api.class("Tensor", "x", "a tensor",
  "A value in a model. `+ - * /` and unary `-` broadcast. A number or an i64 tensor takes the "
    .. "other side's floating type, or else the job's.")
graph.Tensor = Tensor

function Tensor.describe(x)
  return "tensor " .. x.dtype .. text.shape(x.shape)
end

function Tensor.advise(key)
  if type(key) ~= "string" then return "; use ls.slice" end
  return type(rawget(api.ls.public, key)) == "function" and ("; use ls.%s(x, ...)"):format(key)
end

function graph.new(dtype)
  return {
    handle = native.graph(),
    dtype = dtype,   -- of tensors that name none
    open = true,     -- until the model returns
    scope = "",
    depth = 0,
    leaves = {},     -- as in a job file
    lists = {},      -- the values of list sources, by leaf
    declared = {},   -- the place where each name was taken
    blocks = {},     -- how often each scope was entered
    top_blocks = {}, -- the outermost scopes, in order
    customs = 0,     -- calls of ls.custom functions so far
    backward = nil,  -- the call whose backward function is being traced
    rng = nil,       -- the random offset that the next dropout takes
  }
end

--- Adds an op and returns its outputs. `args` has any of ints, reals, dtype, shape and name; `site`
--- may replace the source, scope or custom call.
function graph.emit(g, op, inputs, args, site)
  site = site or {}
  if not g.open then outcome.mistake("this belongs to a model that has already returned") end
  local values = {}
  for index, x in ipairs(inputs) do
    if x.graph ~= g then
      outcome.mistake_at(site.source, "%s: a tensor was kept from another run of a model", op)
    end
    if x.backward_of and x.backward_of ~= g.backward then
      outcome.mistake_at(site.source, "%s: a tensor is used outside the backward that made it", op)
    end
    values[index] = x.value
  end
  local outputs = outcome.need(native.emit(g.handle, op, values, args or {}, {
    scope = site.scope or g.scope,
    source = site.source or native.where() or "",
    custom = site.custom or g.backward or 0,
    backward = g.backward ~= nil,
  }))
  for _, y in ipairs(outputs) do
    y.graph, y.backward_of = g, g.backward
  end
  return table.unpack(outputs)
end

--- An op on tensors that exist already.
function graph.apply(op, inputs, args)
  return (graph.emit(inputs[1].graph, op, inputs, args))
end

function graph.forbid_in_backward(g, what)
  if g.backward then outcome.mistake("%s cannot be used in the backward of ls.custom", what) end
end

--- The name with the prefix of the enclosing blocks.
function graph.qualified(g, name)
  local full = g.scope == "" and name or g.scope .. "." .. name
  if #full > native.limits.name then
    outcome.mistake("a name, with its blocks, may have at most %d bytes: %s...", native.limits.name,
      full:sub(1, 40))
  end
  return full
end

--- Takes a name for good. Names of one `group` must differ.
function graph.claim(g, group, name)
  local full = graph.qualified(g, name)
  local key = group .. "/" .. full
  if g.declared[key] then
    outcome.mistake('the name "%s" is used twice; it was first used at %s', full, g.declared[key])
  end
  g.declared[key] = native.where() or "?"
  return full
end

function graph.elements(shape)
  local count = 1.0
  for _, length in ipairs(shape) do count = count * length end
  return count
end

--- An axis counted from 0, given one that may count from the end.
function graph.axis(shape, axis, caller)
  if axis < -#shape or axis >= #shape then
    outcome.mistake("%s: the shape %s has no axis %d (axes count from 0)", caller,
      text.shape(shape), axis)
  end
  return axis < 0 and axis + #shape or axis
end

Tensor.define{"as", "Puts x into the trace as `value/NAME`, and returns it.",
  takes = {{"name", schema.name}},
  returns = Tensor,
  run = function(x, name)
    graph.forbid_in_backward(x.graph, "x:as")
    graph.apply("fetch", {x}, {name = "value/" .. graph.claim(x.graph, "value", name)})
    return x
  end}

Tensor.define{"size", "The global length of an axis.",
  takes = {{"axis", schema.integer()}},
  returns = schema.integer(),
  run = function(x, axis) return x.shape[graph.axis(x.shape, axis, "x:size") + 1] end}

Tensor.define{"shape", "The global lengths of all axes.",
  returns = schema.shape,
  run = function(x) return {table.unpack(x.shape)} end}

local operand = schema.either(Tensor, schema.real)

--- Two operands as floating tensors. A number or an i64 tensor, such as a mask, takes the other's
--- type, or else the job's.
function graph.floating(a, b)
  local function float_type(x) return type(x) == "table" and x.dtype ~= "i64" and x.dtype end
  local g = (type(a) == "table" and a or b).graph
  local dtype = float_type(a) or float_type(b) or g.dtype
  local function convert(x)
    if type(x) == "number" then return graph.emit(g, "fill", {}, {reals = {x}, dtype = dtype}) end
    return float_type(x) and x or graph.apply("cast", {x}, {dtype = dtype, shape = x.shape})
  end
  return convert(a), (convert(b))
end

Tensor.operators = {"unm: " .. Tensor.annotation}
local SYMBOLS = {add = "+", sub = "-", mul = "*", div = "/"}
for _, op in ipairs(text.sorted_keys(SYMBOLS)) do
  local symbol = SYMBOLS[op]
  table.insert(Tensor.operators, ("%s(%s): %s"):format(op, operand.annotation, Tensor.annotation))
  Tensor.metatable["__" .. op] = function(a, b)
    a = operand.check(a, "the left side of " .. symbol)
    b = operand.check(b, "the right side of " .. symbol)
    return Tensor.wrap(graph.apply(op, {graph.floating(a, b)}))
  end
end

function Tensor.metatable.__unm(x)
  return Tensor.wrap(graph.apply("neg", {Tensor.check(x)}))
end

local NO_ORDER = "tensors cannot be compared with < or >: a model is traced before it has values"
for event, message in pairs{
  __lt = NO_ORDER,
  __le = NO_ORDER,
  __pow = "tensors have no ^; use x * x, ls.sqrt or ls.exp",
  __mod = "tensors have no %",
  __idiv = "tensors have no //",
  __len = "tensors have no #; use x:size(axis)",
} do
  Tensor.metatable[event] = function() outcome.mistake("%s", message) end
end

return graph
