-- The ls.* ops. The op table checks shapes and types; this file only translates arguments.
local api = require "api"
local graph = require "graph"
local native = require "native"
local outcome = require "outcome"
local schema = require "schema"
local text = require "text"

local Tensor, apply = graph.Tensor, graph.apply
local x_argument, axis_kind = {"x", Tensor}, schema.integer()

local function define(name, meaning, takes, run)
  api.ls.define{name, meaning, takes = takes, returns = Tensor, run = run}
end

local function options(name, fields)
  return {"options", schema.record(name, fields), default = {}}
end

local function reshape(x, shape)
  return apply("reshape", {x}, {dtype = x.dtype, shape = shape})
end

define("matmul", "The matrix product. Leading axes broadcast; a vector counts as a row or column.",
  {{"a", Tensor}, {"b", Tensor}}, function(a, b)
    local row, column = #a.shape == 1, #b.shape == 1
    local y = apply("matmul", {
      row and reshape(a, {1, a.shape[1]}) or a,
      column and reshape(b, {b.shape[1], 1}) or b,
    })
    if not row and not column then return y end
    local shape = {table.unpack(y.shape)}
    if row then table.remove(shape, #shape - 1) end
    if column then table.remove(shape) end
    return reshape(y, shape)
  end)

define("cast", "x, rounded to a floating type. An FP8 tensor can only be moved, or cast again.",
  {x_argument, {"dtype", schema.float_or_fp8}},
  function(x, dtype) return apply("cast", {x}, {dtype = dtype, shape = x.shape}) end)

local function reduce(op, x, axis, keepdim)
  local from = axis and graph.axis(x.shape, axis, "ls." .. op) or 0
  local to = axis and from + 1 or #x.shape
  local divisor = op == "mean" and graph.elements{table.unpack(x.shape, from + 1, to)} or nil
  return apply(op, {x}, {ints = {from, to, keepdim and 1 or 0}, reals = {divisor}})
end

local reduce_options = options("ReduceOptions", {
  {"keepdim", schema.boolean, "Keep the reduced axes, with length 1.", default = false},
})
for _, op in ipairs{"sum", "mean"} do
  define(op, ("The %s over one axis, or over all."):format(op),
    {x_argument, {"axis", axis_kind, optional = true}, reduce_options},
    function(x, axis, given) return reduce(op, x, axis, given.keepdim) end)
end

for _, op in ipairs{
  {"sqrt", "The square root."}, {"rsqrt", "1 / sqrt(x)."}, {"exp", "The exponential."},
  {"log", "The natural logarithm."}, {"relu", "max(x, 0)."}, {"tanh", "The hyperbolic tangent."},
  {"sigmoid", "1 / (1 + exp(-x))."}, {"sin", "The sine."}, {"cos", "The cosine."},
  {"detach", "x itself, but no gradient flows back."},
} do
  define(op[1], op[2], {x_argument}, function(x) return apply(op[1], {x}) end)
end

define("gelu", "x times the normal distribution function of x.",
  {x_argument, options("GeluOptions", {
    {"approximate", schema.word{"none", "tanh"}, "Use erf, or the tanh form.", default = "none"},
  })},
  function(x, given)
    return apply("gelu", {x}, {ints = {given.approximate == "tanh" and 1 or 0}})
  end)

define("softmax", "Softmax on the last axis, which is the only one that `axis` may name.",
  {x_argument, {"axis", axis_kind, optional = true}}, function(x, axis)
    if axis and graph.axis(x.shape, axis, "ls.softmax") ~= #x.shape - 1 then
      outcome.mistake("ls.softmax works on the last axis only; use ls.transpose first")
    end
    return apply("softmax", {x})
  end)

define("attention", "softmax(scale * q kᵀ + mask) v as one op, on [batch, heads, tokens, size]. k "
    .. "and v may have fewer heads. A query that sees no key gives zeros.",
  {{"q", Tensor}, {"k", Tensor}, {"v", Tensor}, options("AttentionOptions", {
    {"causal", schema.boolean, "Query i sees keys 0 to i.", default = false},
    {"mask", Tensor, "Broadcasts to [batch, heads, queries, keys]. A floating one is added to the "
      .. "scores; one of i64 hides the pairs where it is 0."},
    {"scale", schema.positive, "Default: 1 / sqrt(size)."},
  })},
  function(q, k, v, given)
    local scale = given.scale or 1 / math.sqrt(math.max(q.shape[4] or 1, 1))
    return apply("attention", {q, k, v, given.mask},
      {ints = {given.causal and 1 or 0}, reals = {scale}})
  end)

define("top_k_mask", "1 at the k largest of the last axis, and 0 elsewhere. Among equals the first "
    .. "wins. No gradient flows through it.",
  {x_argument, {"k", schema.integer(1)}},
  function(x, k) return apply("top_k_mask", {x}, {ints = {k}}) end)

define("layer_norm", "Normalises the last axis, then multiplies by `gain` and adds `bias`.",
  {x_argument, {"gain", Tensor}, {"bias", Tensor}, options("NormOptions", {
    {"eps", schema.non_negative, "Added to the variance.", default = 1e-5},
  })},
  function(x, gain, bias, given)
    return apply("layer_norm", {x, gain, bias}, {reals = {given.eps}})
  end)

local probability = schema.number("a number from 0 to 1", function(p) return p >= 0 and p <= 1 end)

define("dropout", "Zeroes each element with probability p, and divides the others by 1 - p.",
  {x_argument, {"p", probability}}, function(x, p)
    local g = x.graph
    graph.forbid_in_backward(g, "ls.dropout")
    g.rng = g.rng or graph.emit(g, "feed", {}, {name = "rng", dtype = "i64"})
    local y, _, rng = graph.emit(g, "dropout", {x, g.rng}, {reals = {p}})
    g.rng = rng
    return y
  end)

local function indices(x, path)
  if x.dtype == "i64" then return x end
  outcome.mistake('%s must be i64, not a %s; declare it with ls.integers or {dtype = "i64"}', path,
    Tensor.describe(x))
end

define("embedding", "The rows of `table` that `ids` name.", {{"table", Tensor}, {"ids", Tensor}},
  function(rows, ids) return apply("embedding", {rows, indices(ids, "ls.embedding: ids")}) end)

define("mse", "The mean of (x - y)².", {x_argument, {"y", Tensor}},
  function(x, y) return apply("mse", {x, y}, {reals = {graph.elements(x.shape)}}) end)

define("cross_entropy", "-log softmax(logits)[label], with classes on the last axis.",
  {{"logits", Tensor}, {"labels", Tensor}, options("CrossEntropyOptions", {
    {"reduction", schema.word{"mean", "sum", "none"}, "One loss, or one per label. The mean is "
      .. "over the labels that count in the whole batch, however it is split.", default = "mean"},
    {"ignore_index", schema.integer(), "Labels with this value have no loss and do not count. "
      .. "Default: -100 with `label_smoothing`, else none."},
    {"label_smoothing", probability, "The share of the target that is spread over all classes."},
  })},
  function(logits, labels, given)
    local inputs = {logits, indices(labels, "ls.cross_entropy: labels")}
    local ignored = given.ignore_index or given.label_smoothing and -100
    local losses = not ignored and apply("cross_entropy", inputs)
      or apply("token_cross_entropy", inputs, {
        ints = {0, ignored, logits.shape[#logits.shape]}, reals = {given.label_smoothing or 0},
      })
    if given.reduction == "none" then return losses end
    if given.reduction == "sum" or not ignored then return reduce(given.reduction, losses) end
    return apply("counted_mean", {losses, labels}, {ints = {ignored}})
  end)

define("weighted_mean", "sum(x * weight) / sum(weight), for tensors of one shape.",
  {x_argument, {"weight", Tensor}},
  function(x, weight)
    x, weight = graph.floating(x, weight)
    return apply("weighted_mean", {x, weight, reduce("sum", weight)})
  end)

local lengths = schema.list(schema.integer(-1), schema.shape.wants, 0, native.limits.axes)

define("reshape", "The same elements in another shape. One length may be -1, to be worked out.",
  {x_argument, {"shape", lengths}}, function(x, shape)
    for axis, length in ipairs(shape) do
      if length == -1 then
        local others = -graph.elements(shape)
        local missing = others > 0 and math.tointeger(graph.elements(x.shape) / others)
        if not missing or table.concat(shape, " ", axis + 1):find("-", 1, true) then
          outcome.mistake("ls.reshape cannot make %s from %s", text.shape(shape),
            text.shape(x.shape))
        end
        shape[axis] = missing
      end
    end
    return reshape(x, shape)
  end)

-- Integers, which the op does not take, are joined to copies of themselves.
local function expand(x, shape)
  if x.dtype ~= "i64" then
    return apply("expand", {x}, {dtype = x.dtype, shape = shape, reals = {1}})
  end
  for axis, length in ipairs(shape) do
    if length == 0 then
      x = apply("slice", {x}, {ints = {axis - 1, 0, 0}})
    elseif length ~= x.shape[axis] then
      local copies = {}
      for index = 1, length do copies[index] = x end
      x = apply("concat", copies, {ints = {axis - 1}})
    end
  end
  return x
end

local function with_axes(x, count)
  if #x.shape >= count then return x end
  local shape = {table.unpack(x.shape)}
  while #shape < count do table.insert(shape, 1, 1) end
  return reshape(x, shape)
end

define("expand", "x, broadcast to a shape. A length of -1 keeps x's.",
  {x_argument, {"shape", lengths}}, function(x, shape)
    local wanted, fits = {}, #shape >= #x.shape
    for axis, length in ipairs(shape) do
      local own = x.shape[axis + #x.shape - #shape]
      wanted[axis] = length == -1 and own or length
      fits = fits and wanted[axis] >= 0 and (wanted[axis] == own or (own or 1) == 1)
    end
    if not fits then
      outcome.mistake("ls.expand cannot broadcast %s to %s", text.shape(x.shape), text.shape(shape))
    end
    return expand(with_axes(x, #wanted), wanted)
  end)

-- `times` copies along an axis, counted from 1: of the whole axis, or of each of its places.
local function repeated(x, axis, times, each)
  if times == 1 then return x end
  local shape, place = {table.unpack(x.shape)}, each and axis + 1 or axis
  table.insert(shape, place, 1)
  x = reshape(x, shape)
  shape[place] = times
  x = expand(x, shape)
  table.remove(shape, place)
  shape[axis] = shape[axis] * times
  return reshape(x, shape)
end

define("tile", "Whole copies of x, so many along each of its last axes. It is PyTorch's `repeat`, "
    .. 'and also `ls["repeat"]`, since Lua reserves that word.',
  {x_argument, {"counts", schema.shape}}, function(x, counts)
    x = with_axes(x, #counts)
    for index, times in ipairs(counts) do x = repeated(x, index + #x.shape - #counts, times) end
    return x
  end)
api.ls.public["repeat"] = api.ls.public.tile

define("repeat_interleave", "Each place along an axis, `times` in a row.",
  {x_argument, {"times", schema.integer(0)}, {"axis", axis_kind}}, function(x, times, axis)
    return repeated(x, graph.axis(x.shape, axis, "ls.repeat_interleave") + 1, times, true)
  end)

define("transpose", "Swaps two axes.", {x_argument, {"a", axis_kind}, {"b", axis_kind}},
  function(x, a, b)
    a, b = graph.axis(x.shape, a, "ls.transpose"), graph.axis(x.shape, b, "ls.transpose")
    return apply("transpose", {x}, {ints = {a, b}})
  end)

define("slice", "Elements `from` to `to - 1` of an axis. Negative places count from its end.",
  {x_argument, {"axis", axis_kind}, {"from", schema.integer()}, {"to", schema.integer()}},
  function(x, axis, from, to)
    axis = graph.axis(x.shape, axis, "ls.slice")
    local length = x.shape[axis + 1]
    local function place(at) return at < 0 and at >= -length and at + length or at end
    return apply("slice", {x}, {ints = {axis, place(from), place(to)}})
  end)

define("concat", "Joins tensors along an axis.",
  {{"list", schema.list(Tensor, "a list of one or more tensors", 1)}, {"axis", axis_kind}},
  function(list, axis)
    return apply("concat", list, {ints = {graph.axis(list[1].shape, axis, "ls.concat")}})
  end)
