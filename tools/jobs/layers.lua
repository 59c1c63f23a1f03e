-- The parts of a random model, as Lua text. Each layer is the body of a function of m and x that
-- fits any x, so that the shrinker can drop any layer. To add one, add an entry: it gets the
-- job's `draw`, and returns nothing where it does not apply.
local layers = {}

local function activation(d)
  return d:pick{"ls.relu(%s)", "ls.relu(%s)", "ls.tanh(%s)", "ls.sigmoid(%s)", "ls.gelu(%s)",
    'ls.gelu(%s, {approximate = "tanh"})', "nn.silu(%s)"}
end

-- The `tp` of a weight of this shape. Each rank needs at least one of its rows or columns.
local function split(d, rows, columns, side)
  side = d.tp > 1 and (side or d:pick{false, "row", "column"})
  return side and ('%s >= %d and "%s"'):format(side == "row" and rows or columns, d.tp, side)
end

local function linear(d, name, x, out, side, width, trained)
  return ('nn.linear(m, "%s", %s, %s, %s)'):format(name, x, out, d:fields{
    {"tp", split(d, width or "x:size(-1)", out, side)},
    {"bias", d:chance(0.3) and "false"}, {"init", d:dare(0.3) and d:source(0.6)},
    {"frozen", not trained and d:chance(0.12)}})
end

local function any_dtype(d) return d:pick{'"f32"', '"f32"', '"f64"', '"f16"', '"bf16"'} end

local function vector(d, name)
  return ('m:param("%s", %s, %s, %s)'):format(name, d:pick{"{x:size(-1)}", "{1}", "{}"},
    d:source(0.3), d:fields{{"dtype", d:dare(0.1) and any_dtype(d)}, {"frozen", d:chance(0.1)}})
end

local function positive(d) return ("x * x + %s"):format(d:scale(0.3)) end

local function norm_options(d)
  return d:fields{{"eps", d:chance(0.3) and d:pick{1e-6, 1e-12, 0.1, d:dare(0.5) and 0 or 1e-3}},
    {"frozen", d:chance(0.1)}}
end

local function attention(d)
  if not d.sequence then return end
  local heads, fill = d:pick{1, 1, 2, 3}, d:pick{"-1e4", "-math.huge", "-3.4028234663852886e38"}
  local width = heads * math.random(1, 4)
  local function part(name)
    return ("nn.split_heads(%s, %d)"):format(linear(d, name, "x", width, "column"), heads)
  end
  local mask = ("local n, v = x:size(1), {} for i = 0, n * n - 1 do "
    .. "v[i + 1] = i %% n %s i // n and 0 or %s end "):format(d:dare(0.2) and "<" or "<=", fill)
  local masked = d:chance(0.6)
  local mixed = ("nn.merge_heads(nn.scaled_dot_product_attention(%s, %s, %s%s))"):format(
    part("q"), part("k"), part("v"), masked and ', m:constant("mask", {n, n}, v)' or "")
  return "x + " .. linear(d, "out", mixed, "x:size(-1)", "row", width), masked and mask
end

local function attention_mask(d, heads)
  local by_head = d.tp > 1 and heads >= d.tp and d:chance(0.5) and 0
  return d:pick{
    'm:input("mask", {x:size(0), 1, 1, n}, ls.integers(0, 2))', -- some queries see no key
    'm:constant("mask", {n, n}, ls.integers(0, 3))',
    ('ls.log(m:constant("mask", {n, n}, ls.integers(0, 3)) * %s)'):format(d:scale(0.2)),
    ('m:%s("mask", {%d, 1, n}, %s, %s)'):format(d:pick{"constant", "param"}, heads, d:source(0.3),
      d:fields{{"tp", by_head}}),
  }
end

local function fused_attention(d)
  if not d.sequence then return end
  local kv_heads, size = d:pick{1, 2, 2, 3}, d:pick{1, 2, 4, 5, 8}
  local heads, value_size = kv_heads * d:pick{1, 2, 3}, d:pick{size, size, 3}
  local function part(name, count, width)
    return ("nn.split_heads(%s, %d)"):format(linear(d, name, "x", count * width, "column"), count)
  end
  local mixed = ("nn.merge_heads(ls.attention(%s, %s, %s, %s))"):format(part("q", heads, size),
    part("k", kv_heads, size), part("v", kv_heads, value_size), d:fields{
      {"causal", d:chance(0.5)}, {"mask", d:chance(0.6) and attention_mask(d, heads)},
      {"scale", d:chance(0.3) and (d:dare(0.5) and d:decades(-4, 3) or d:scale(0))}})
  return "x + " .. linear(d, "out", mixed, "x:size(-1)", "row", heads * value_size),
    "local n = x:size(1) "
end

function layers.dense(d) return activation(d):format(linear(d, "fc", "x", d:length(3))) end

function layers.residual(d)
  local width = d:length(3, true)
  local hidden = activation(d):format(linear(d, "up", "x", width, "column"))
  return "x + " .. linear(d, "down", hidden, "x:size(-1)", "row", width)
end

-- Never frozen, since it is also every model's head.
function layers.linear(d) return linear(d, "fc", "x", d:length(2), nil, nil, true) end

-- A frozen weight with a trained product of low rank beside it.
local function lora(d)
  local out, rank = d:length(3), math.random(3)
  local tp = d.tp > 1 and out >= d.tp and 1
  return ('ls.matmul(x, m:param("w", {x:size(-1), %d}, ls.xavier(), %s)) + ls.matmul(ls.matmul(x, '
    .. 'm:param("a", {x:size(-1), %d}, ls.xavier())), m:param("b", {%d, %d}, %s, %s))'):format(out,
    d:fields{{"tp", tp}, {"frozen", true}}, rank, rank, out, d:pick{"ls.fill(0)", d:source(0.2)},
    d:fields{{"tp", tp}})
end

-- Each returns an expression, and perhaps statements that go before it.
layers.any = {
  layers.dense, layers.dense, layers.residual, layers.linear, attention, attention,
  fused_attention, fused_attention, fused_attention, lora,
  function(d)
    return d:pick{"ls.sin(x)", "x * ls.cos(x)", "x * ls.detach(ls.tanh(x))",
      "x - ls.detach(ls.mean(x, -1, {keepdim = true}))", "ls.tile(x, {2})",
      "ls.repeat_interleave(x, 2, -1)",
      "x * ls.expand(ls.mean(x, -1, {keepdim = true}), x:shape())"}
  end,
  function(d)
    return ('x * m:constant("c", {x:size(-1)}, %s, %s)'):format(d:source(0.2),
      d:fields{{"tp", d.tp > 1 and ("x:size(-1) >= %d and 0"):format(d.tp)}})
  end,
  function(d) return activation(d):format("x") end,
  function(d) return ('nn.layer_norm(m, "norm", x, %s)'):format(norm_options(d)) end,
  function(d) return ('nn.rms_norm(m, "norm", x, %s)'):format(norm_options(d)) end,
  function(d)
    return ("ls.dropout(x, %s)"):format(d:dare(0.2) and d:pick{0, 0.99, 1} or d:pick{0.1, 0.3, 0.5})
  end,
  function(d) return d:pick{"ls.softmax(x)", "x * ls.softmax(x)", "ls.exp(ls.tanh(x))", "-x"} end,
  function(d) return ("ls.%s(%s)"):format(d:pick{"log", "sqrt", "rsqrt"}, positive(d)) end,
  function(d) return ("x / (%s)"):format(positive(d)) end,
  function(d) return ("x %s %s"):format(d:pick{"*", "*", "/", "+", "-"}, d:scale(0.7)) end,
  function(d) return ("x %s %s"):format(d:pick{"*", "+", "-"}, vector(d, "p")) end,
  function(d)
    if not d:dare(0.6) then return end
    return d:pick{"ls.exp(x)", "ls.log(x)", "ls.sqrt(x)", "ls.rsqrt(x)", "1 / x", "x * x * x",
      "x / " .. vector(d, "p"), "ls.log(ls.softmax(x))", "x - x", "(x + 1000) - 1000"}
  end,
  function(d) return ("ls.cast(x, %s)"):format(any_dtype(d)) end,
  function(d)
    return ("x - ls.%s(x, -1, {keepdim = true}) * %s"):format(d:pick{"mean", "sum"}, d:scale(0))
  end,
  function(d)
    if d:chance(0.6) then return end
    d.mixes_rows = true
    return "x - 0.5 * ls.mean(x, 0, {keepdim = true})"
  end,
  function(d)
    return d:pick{"ls.concat({x, ls.tanh(ls.slice(x, -1, 0, 1))}, -1)",
      "ls.slice(x, -1, x:size(-1) // 3, x:size(-1))",
      "ls.reshape(ls.tanh(ls.reshape(x, {x:size(0), -1})), x:shape())"}
  end,
  function(d)
    d.shortest = 1
    return d.sequence and "ls.transpose(x, 1, 2)"
  end,
  function(d) -- one weight in two places
    local width = d:length(3)
    return "ls.matmul(ls.tanh(ls.matmul(x, w)), ls.transpose(w, 0, 1))",
      ('local w = m:param("w", {x:size(-1), %d}, ls.xavier(), %s) '):format(width,
        d:fields{{"tp", d.tp > 1 and width >= d.tp and 1}})
  end,
  function()
    return "ls.custom{forward = function(a) local y = ls.tanh(a) return y, y end, "
      .. "backward = function(dy, y) return dy * (1 - y * y) end}(x)"
  end,
  function() return 'x:as("seen")' end,
  function(d) -- another layer, at a scale where its terms underflow or overflow
    if not d.extreme then return end
    local scale, inner, statements = d:scale(1), d:pick(layers.any)(d)
    return inner and ("(%s) / %s"):format(inner, scale),
      ("x = x * %s %s"):format(scale, statements or "")
  end,
  function(d) -- sums of a few thousand terms that are all alike
    if d.is_long or d:chance(0.5) then return end
    d.is_long = true
    local long = ('ls.reshape(ls.mean(x, -1), {x:size(0), -1, 1}) * m:param("p", {%d}, %s)')
      :format(d:pick{300, 1000, 2049}, d:pick{"ls.fill(0.1)", "ls.uniform(0.9, 1)", d:source(0.3)})
    return ("x + ls.reshape(ls.mean(%s, -1), shape)"):format(d:pick{"%s", "ls.softmax(%s)",
      'nn.layer_norm(m, "norm", %s)', "ls.exp(ls.tanh(%s))"}:format(long)),
      "local shape = x:shape() shape[#shape] = 1 "
  end,
  function(d)
    return ('x * ls.reshape(ls.matmul(x, m:param("v", {x:size(-1)}, %s)), shape)')
      :format(d:source(0.2)), "local shape = x:shape() shape[#shape] = 1 "
  end,
  function(d) return d:chance(0.3) and "x", "local _ = " .. vector(d, "unused") .. " " end,
}

--- The statement that makes x, of `batch` rows.
function layers.input(d)
  d.shortest = d:length(2) -- of the lengths that axis 1 may have
  local rows = d.sequence and "batch, " .. d.shortest or "batch"
  local fixed = {"fixed", d:chance(0.2)}
  if d:chance(0.25) then
    local count, width = d:length(2), d:length(3)
    return ('nn.embedding(m, "table", m:input("ids", {%s}, ls.integers(0, %d), %s), %d, %d, %s)')
      :format(rows, count, d:fields{fixed}, count, width,
        d:fields{{"tp", split(d, count, width)}, {"init", d:source(0.3)}})
  end
  return ('m:input("x", {%s, %d}, %s, %s)'):format(rows, d:length(3, not d.sequence),
    d:source(0.5),
    d:fields{fixed, {"grad", d:chance(0.2)}, {"dtype", d:dare(0.1) and any_dtype(d)}})
end

local LABELS = 'm:input("labels", rows, ls.integers(0, x:size(-1)))'

-- A class, or -1 beside the classes, is ignored.
local function padded_loss(d)
  local ignored = d:pick{0, -1}
  return ('ls.cross_entropy(x, m:input("labels", rows, ls.integers(%d, x:size(-1))), %s)')
    :format(ignored, d:fields{{"ignore_index", ignored}, {"reduction", d:chance(0.2) and '"sum"'},
      {"label_smoothing", d:pick{false, 0.1, d:dare(0.3) and 1 or 0.3}}})
end

--- An expression of x and `rows`, its shape without the last axis.
function layers.loss(d)
  local mse = ('ls.mse(x, m:input("y", x:shape(), %s))'):format(d:source(0.2))
  local loss = d:pick{mse, mse, ("ls.cross_entropy(x, %s)"):format(LABELS), "ls.mean(x * x)",
    ('ls.weighted_mean(ls.cross_entropy(x, %s, {reduction = "none"}), '
      .. 'm:input("weights", rows, ls.uniform(0.1, 1)))'):format(LABELS),
    padded_loss(d), padded_loss(d), d:pick{"ls.mean(x)", "ls.sum(x)"}}
  return d:dare(0.2) and ("%s * %s"):format(loss, d:scale(1)) or loss
end

return layers
