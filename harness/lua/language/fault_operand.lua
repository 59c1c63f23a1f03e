-- What a fault's two kinds of operand share: a program's values, whose ops are added to the
-- program, and a call's tensors, whose ops are worked out at once.
local native = require "native"
local outcome = require "outcome"
local schema = require "schema"
local text = require "text"

local operand = {}

operand.attrs = schema.map(schema.any, "a table of attributes")

local known_names = {}

--- {ints, reals}: the names of an op's attributes.
function operand.attr_names(kind)
  known_names[kind] = known_names[kind] or native.attr_names(kind)
    or outcome.mistake('there is no op "%s"%s', kind, text.suggest(kind, native.op_names(false)))
  return known_names[kind]
end

--- From {ints, reals} to a table by name.
function operand.name_attrs(kind, args)
  local attrs = {}
  for list, names in pairs(operand.attr_names(kind)) do
    for index, name in ipairs(names) do attrs[name] = args[list][index] end
  end
  return attrs
end

local OTHER_ARGS = {dtype = schema.any_dtype, shape = schema.shape, name = schema.name}
local ATTR_KINDS = {ints = schema.integer(), reals = schema.real}

--- The reverse. `dtype` and `shape`, of the result, and `name` pass through.
function operand.number_attrs(kind, attrs)
  local args, known = {}, {}
  for list, names in pairs(operand.attr_names(kind)) do
    args[list] = {}
    for index, name in ipairs(names) do
      args[list][index], known[name] = ATTR_KINDS[list].check(attrs[name] or 0, name), true
    end
  end
  for _, key in ipairs(text.sorted_keys(attrs)) do
    if OTHER_ARGS[key] then
      args[key] = OTHER_ARGS[key].check(attrs[key], key)
    elseif not known[key] then
      outcome.mistake('%s has no attribute "%s"%s', kind, key,
        text.suggest(key, text.sorted_keys(known)))
    end
  end
  return args
end

--- Gives a class its fields and arithmetic. `apply(x, kind, inputs, args)` returns the state of
--- the op's first output; x only says whose op it is.
function operand.equip(class, apply)
  table.insert(class.fields, {"dtype", schema.any_dtype, "Its element type."})
  table.insert(class.fields, {"shape", schema.shape, "Its lengths on this rank."})

  local function emit(x, kind, inputs, attrs)
    local args = operand.number_attrs(kind, attrs or {})
    args.dtype = args.dtype or x.dtype
    return apply(x, kind, inputs, args)
  end

  class.define{"apply", "The first output of [an op](ops.md) on this and the other inputs. `attrs` "
      .. "may also give the result's `dtype` and `shape`.",
    takes = {
      {"op", schema.name}, {"others", schema.list(class, "a list of inputs"), default = {}},
      {"attrs", operand.attrs, default = {}},
    },
    returns = class,
    run = function(x, kind, others, attrs)
      return emit(x, kind, {x, table.unpack(others)}, attrs)
    end}

  class.define{"cast", "Rounded to each of the types in turn.",
    takes = {{"dtype", schema.any_dtype}, {"then_dtype", schema.any_dtype, optional = true}},
    returns = class,
    run = function(x, ...)
      for _, dtype in ipairs{...} do
        if x.dtype ~= dtype then x = emit(x, "cast", {x}, {dtype = dtype}) end
      end
      return x
    end}

  class.define{"slice", "Positions from `from` up to `to`, without it, on an axis.",
    takes = {{"axis", schema.integer()}, {"from", schema.integer(0)}, {"to", schema.integer(0)}},
    returns = class,
    run = function(x, axis, from, to)
      if axis < 0 then axis = axis + #x.shape end
      return emit(x, "slice", {x}, {axis = axis, from = from, to = to})
    end}

  class.define{"filled", "One of the same type and shape that holds one number.",
    takes = {{"value", schema.real}},
    returns = class,
    run = function(x, value) return emit(x, "fill", {}, {value = value, shape = x.shape}) end}

  class.operators = {}
  for _, kind in ipairs{"add", "sub", "mul", "div"} do
    table.insert(class.operators,
      ("%s(%s|number): %s"):format(kind, class.annotation, class.annotation))
    class.metatable["__" .. kind] = native.entry(function(a, b)
      local x = class.check(class.fits(a) and a or b, kind)
      local function input(given)
        return type(given) == "number" and emit(x, "fill", {}, {value = given})
          or class.check(given, kind)
      end
      return class.wrap(emit(x, kind, {input(a), input(b)}))
    end)
  end
end

return operand
