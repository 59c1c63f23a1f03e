-- The `m` that a model is given, and the tracing of a model into a graph.
local api = require "api"
local graph = require "graph"
local native = require "native"
local outcome = require "outcome"
local schema = require "schema"
local sources = require "sources"
local text = require "text"

local Tensor = graph.Tensor
local Model = api.class("Model", "m", "a model's m",
  "The argument of a model. Shapes are global: a job means the same mathematics under every plan.")

local DEEPEST_BLOCK = 32

-- The source as a job file has it, and whether it holds integers.
local function load_source(g, name, shape, source)
  if source.kind == "list" and #source.list ~= graph.elements(shape) then
    outcome.mistake('"%s" has the shape %s, which takes %.0f numbers, but its list has %d', name,
      text.shape(shape), graph.elements(shape), #source.list)
  end
  if source.kind ~= "file" then
    g.lists[name] = source.list
    return {kind = source.kind, a = source.a, b = source.b}, source.kind == "integers"
  end
  local stored = outcome.need(native.read_tensor(g.handle, source.path, source.key))
  if text.shape(stored.shape) ~= text.shape(shape) then
    outcome.mistake('"%s" has the shape %s, but "%s" in %s has %s', name, text.shape(shape),
      source.key, source.path, text.shape(stored.shape))
  end
  g.lists[name] = stored.values
  return {kind = "list"}, stored.dtype == "i64"
end

local function holds_integers(source)
  if source.kind == "fill" then return math.tointeger(source.a) end
  for _, value in ipairs(source.list or {}) do
    if not math.tointeger(value) then return false end
  end
  return source.list ~= nil
end

local function declare(role, g, name, shape, source, options)
  graph.forbid_in_backward(g, "m:" .. role)
  name = graph.claim(g, "leaf", name)
  local loaded, integers = load_source(g, name, shape, source)
  local dtype = options.dtype or integers and "i64" or g.dtype
  if dtype == "i64" and (role == "param" or options.grad) then
    outcome.mistake('"%s" holds integers, so it cannot have a gradient', name)
  end
  if dtype == "i64" and not integers and not holds_integers(source) then
    outcome.mistake('"%s" is i64, but its source does not give integers', name)
  end
  local x = graph.emit(g, "feed", {}, {name = role .. "/" .. name, dtype = dtype, shape = shape})
  table.insert(g.leaves, {
    name = name, role = role, type = {dtype = dtype, shape = shape}, source = loaded,
    fixed = options.fixed, grad = options.grad, frozen = options.frozen, experts = options.experts,
    tp_axis = options.tp and graph.axis(shape, options.tp, ('tp of "%s"'):format(name)),
  })
  return x
end

local function define_leaf(role, meaning, options)
  Model.define{role, meaning,
    takes = {{"name", schema.name}, {"shape", schema.shape}, {"source", sources.any},
      {"options", options, default = {}}},
    returns = Tensor,
    run = function(...) return declare(role, ...) end}
end

local dtype_field = {"dtype", schema.dtype_that(function(dtype) return dtype.name ~= "u8" end),
  "Default: i64 for a source of integers, else the job's `dtype`."}
local tp_field = {"tp", schema.integer(), "The axis that tensor parallelism splits."}

define_leaf("input", "Split on axis 0 by `dp` and `accumulate`.", schema.record("InputOptions", {
  dtype_field,
  {"fixed", schema.boolean, "Draw once, not at each step.", default = false},
  {"grad", schema.boolean, "Trace its gradient, as `grad/NAME`.", default = false},
}))
define_leaf("param", "A tensor that is trained.", schema.record("ParamOptions", {
  {"dtype", schema.float_dtype, "Default: the job's `dtype`."},
  tp_field,
  {"frozen", schema.boolean, "It gets no gradient and no update.", default = false},
  {"experts", schema.boolean, "Axis 0 counts experts, and `ep` splits it.", default = false},
}))
define_leaf("constant", "Never trained, and the same in every step: masks, rotary tables.",
  schema.record("ConstantOptions", {dtype_field, tp_field}))

Model.define{"block", "Returns `fn(...)`. A scope that can be recomputed; names inside get the "
    .. "prefix `name.`",
  takes = {{"name", schema.name}, {"fn", schema.callable}},
  rest = schema.any,
  returns = schema.any,
  run = function(g, name, fn, ...)
    local outer, depth = g.scope, g.depth
    if depth == DEEPEST_BLOCK then
      outcome.mistake("blocks may be nested at most %d deep", DEEPEST_BLOCK)
    end
    g.scope, g.depth = graph.qualified(g, name), depth + 1
    local _ <close> = setmetatable({}, {__close = function() g.scope, g.depth = outer, depth end})
    g.blocks[g.scope] = (g.blocks[g.scope] or 0) + 1
    if depth == 0 then table.insert(g.top_blocks, g.scope) end
    return fn(...)
  end}

local plain = schema.plain_table("table", "a table")

api.ls.define{"settings", "For a function that makes models: `defaults`, with what is `given` in "
    .. "their place. A key that has no default is an error; `false` is a default of any type.",
  takes = {{"given", schema.any, optional = true}, {"defaults", plain}},
  returns = plain,
  run = function(given, defaults)
    if Model.fits(given) then
      outcome.mistake("this function makes a model; call it, as in model = mlp()")
    end
    local settings = {}
    for key, value in next, defaults do settings[key] = value end
    for _, key in ipairs(text.sorted_keys(plain.check(given or {}, "the settings"))) do
      local value, default = given[key], defaults[key]
      if default == nil then
        outcome.mistake("there is no setting %s%s", text.show(key),
          text.suggest(key, text.sorted_keys(defaults)))
      elseif value and default and type(value) ~= type(default) then
        outcome.mistake("the setting %s must be a %s, not %s", text.show(key), type(default),
          text.show(value))
      end
      if value or default == true then settings[key] = value end
    end
    return settings
  end}

local function as_loss(g, y, site)
  if graph.elements(y.shape) ~= 1 or y.dtype == "i64" then
    outcome.mistake_at(site.source, "the loss must be one floating number, but the model returned "
      .. "a %s; reduce it with ls.mean or ls.sum", Tensor.describe(y))
  end
  return #y.shape == 0 and y or graph.emit(g, "reshape", {y}, {dtype = y.dtype}, site)
end

--- Runs the model once, and returns its finished graph.
local function trace(model, dtype, forward_only)
  local g = graph.new(dtype)
  local site = {source = native.defined_at(model)}
  local result = model(Model.wrap(g))
  if not Tensor.fits(result) then
    outcome.mistake_at(site.source, "the model must return %s, not %s",
      forward_only and "a tensor" or "the loss, a tensor", text.show(result))
  end
  local y = Tensor.check(result)
  if not forward_only then y = as_loss(g, y, site) end
  graph.emit(g, "fetch", {y}, {name = forward_only and "out" or "loss"}, site)
  if g.rng then graph.emit(g, "fetch", {g.rng}, {name = "rng"}, site) end
  g.open = false
  return g
end

return {Model = Model, trace = trace}
