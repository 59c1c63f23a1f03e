-- ls.nn: layers written on the ls ops, under the frameworks' names. A layer with parameters is a
-- block, so they are called NAME.weight and NAME.bias.
local api = require "api"
local graph = require "graph"
local model = require "model"
local outcome = require "outcome"
local schema = require "schema"
local sources = require "sources"
local text = require "text"

local ls = api.ls.public
local nn = api.namespace("Layers", "ls.nn", "Layers. Each with parameters is a block.")
ls.nn = nn.public
table.insert(api.ls.fields, {"nn", {annotation = "lockstep.Layers"}, "Layers."})

-- These layers use tensors and models as a case does, so their arguments stay wrapped.
local function wrapped(class)
  return schema.kind("table", class.annotation, class.wants,
    function(value) return class.fits(value) and value or nil end)
end

local Tensor, length = wrapped(graph.Tensor), schema.integer(1)
local x_argument = {"x", Tensor}
local init = {"init", wrapped(sources.Source), "The source of the weight. Default: `ls.xavier()`."}
local frozen = {"frozen", schema.boolean, "Its parameters are not trained.", default = false}

local function layer(name, meaning, takes, run)
  table.insert(takes, 1, {"m", wrapped(model.Model)})
  table.insert(takes, 2, {"name", schema.name})
  nn.define{name, meaning, takes = takes, returns = Tensor,
    run = function(m, block, ...) return m:block(block, run, m, ...) end}
end

local function options(name, fields)
  return {"options", schema.record(name, fields), default = {}}
end

local SPLIT_AXIS = {row = 0, column = 1}

layer("linear", "matmul(x, weight) + bias. The weight is [in, out]; the bias starts at 0.",
  {x_argument, {"out", length}, options("LinearOptions", {
    {"bias", schema.boolean, "Whether there is a bias.", default = true},
    init, frozen,
    {"tp", schema.word{"column", "row"}, "Tensor parallelism splits the outputs, or the inputs."},
  })},
  function(m, x, out, given)
    local weight = m:param("weight", {x:size(-1), out}, given.init or ls.xavier(),
      {tp = SPLIT_AXIS[given.tp], frozen = given.frozen})
    local y = ls.matmul(x, weight)
    if not given.bias then return y end
    return y + m:param("bias", {out}, ls.fill(0),
      {tp = given.tp == "column" and 0, frozen = given.frozen})
  end)

layer("embedding", "Looks ids up in a table of shape [count, width].",
  {{"ids", Tensor}, {"count", length}, {"width", length}, options("EmbeddingOptions", {
    init, frozen,
    {"tp", schema.word{"column", "row"}, "Tensor parallelism splits the width, or the vocabulary."},
  })},
  function(m, ids, count, width, given)
    local weight = m:param("weight", {count, width}, given.init or ls.xavier(),
      {tp = SPLIT_AXIS[given.tp], frozen = given.frozen})
    return ls.embedding(weight, ids)
  end)

local norm_options = options("NormLayerOptions", {
  {"eps", schema.non_negative, "Added under the root.", default = 1e-5}, frozen,
})

layer("layer_norm", "ls.layer_norm with a gain that starts at 1 and a bias that starts at 0.",
  {x_argument, norm_options}, function(m, x, given)
    local shape, kept = {x:size(-1)}, {frozen = given.frozen}
    local gain = m:param("weight", shape, ls.fill(1), kept)
    return ls.layer_norm(x, gain, m:param("bias", shape, ls.fill(0), kept), {eps = given.eps})
  end)

layer("rms_norm", "x / sqrt(mean(x²) + eps) on the last axis, times a gain that starts at 1.",
  {x_argument, norm_options}, function(m, x, given)
    local normalised = x * ls.rsqrt(ls.mean(x * x, -1, {keepdim = true}) + given.eps)
    return normalised * m:param("weight", {x:size(-1)}, ls.fill(1), {frozen = given.frozen})
  end)

nn.define{"silu", "x * sigmoid(x).", takes = {x_argument}, returns = Tensor,
  run = function(x) return x * ls.sigmoid(x) end}

nn.define{"split_heads", "[batch, length, heads * width] to [batch, heads, length, width].",
  takes = {x_argument, {"heads", length}},
  returns = Tensor,
  run = function(x, heads)
    return ls.transpose(ls.reshape(x, {x:size(0), x:size(1), heads, -1}), 1, 2)
  end}

nn.define{"merge_heads", "The reverse of `split_heads`.", takes = {x_argument}, returns = Tensor,
  run = function(x) return ls.reshape(ls.transpose(x, 1, 2), {x:size(0), x:size(2), -1}) end}

nn.define{"scaled_dot_product_attention",
  "softmax(q kᵀ / sqrt(width) + mask) v on the last two axes, unfused. See `ls.attention`.",
  takes = {{"q", Tensor}, {"k", Tensor}, {"v", Tensor}, {"mask", Tensor, optional = true}},
  returns = Tensor,
  run = function(q, k, v, mask)
    local scores = ls.matmul(q, ls.transpose(k, -2, -1)) * (1 / math.sqrt(q:size(-1)))
    return ls.matmul(ls.softmax(mask and scores + mask or scores), v)
  end}

nn.define{"route", "A [mixture of experts](../parallel.md#experts). Sends each token of "
    .. "x[.., width] to the k experts with its highest scores[.., count], and adds their results, "
    .. "each times its score.",
  takes = {x_argument, {"scores", Tensor}, {"k", length},
    {"experts", schema.kind("function", "fun(x: lockstep.Tensor): lockstep.Tensor",
      "a function of a tensor [count, tokens, width]")},
    options("RouteOptions", {
      {"normalize", schema.boolean, "Divide a token's k scores by their sum.", default = false},
    })},
  returns = Tensor,
  run = function(x, scores, k, experts, given)
    local shape, count = x:shape(), scores:size(-1)
    local tokens = ls.reshape(x, {-1, x:size(-1)})
    shape[#shape] = count
    if text.shape(scores:shape()) ~= text.shape(shape) then
      outcome.mistake("ls.nn.route: the scores must be %s, a row for each token, not %s",
        text.shape(shape), text.shape(scores:shape()))
    end
    local function by_expert(y)
      return ls.reshape(ls.transpose(ls.reshape(y, {-1, count}), 0, 1), {count, -1, 1})
    end
    local chosen = ls.top_k_mask(scores, k)
    local gates = scores * chosen
    if given.normalize then gates = gates / ls.sum(gates, -1, {keepdim = true}) end
    local results = experts(by_expert(chosen) * tokens)
    local got = Tensor.check(results, "what `experts` returns"):shape()
    if #got ~= 3 or got[1] ~= count or got[2] ~= tokens:size(0) then
      outcome.mistake("ls.nn.route: `experts` must return [%d, %d, any width], not %s", count,
        tokens:size(0), text.shape(got))
    end
    shape[#shape] = got[3]
    return ls.reshape(ls.sum(by_expert(gates) * results, 0), shape)
  end}
