-- Fused attention. Catches a mask that is read at the wrong place, heads that are grouped the other
-- way round, NaN from a query that sees no key, and padding inside a tile that counts as a key.
local ls = require "lockstep"
local precisions = require "models.precisions"

local tags = {"ops", "attention"}
local any = ls.normal(0, 1)

local DEFAULTS = {
  batch = 2, heads = 4, kv_heads = 2, queries = 5, keys = false, size = 4, causal = false,
  mask = false,  -- a function of m, queries and keys
  offset = 0,    -- added to q and taken from k, which lowers every score
  attend = ls.attention,
}

-- q, k and v are inputs, so that a plan can split their batch; parameters split their heads.
local function model(given)
  local config = ls.settings(given, DEFAULTS)
  local keys = config.keys or config.queries
  return function(m)
    local function operand(name, heads, tokens, mean)
      local x = m:input(name, {config.batch, heads, tokens, config.size}, ls.normal(mean, 1),
        {grad = true})
      return x * m:param(name .. "_gain", {heads, 1, config.size}, ls.uniform(0.9, 1.1),
        {tp = heads > 1 and 0})
    end
    local q = operand("q", config.heads, config.queries, config.offset)
    local k = operand("k", config.kv_heads, keys, -config.offset)
    local v = operand("v", config.kv_heads, keys, 0)
    local mask = config.mask and config.mask(m, config.queries, keys)
    local y = m:block("attention", config.attend, q, k, v, {causal = config.causal, mask = mask})
    return ls.sum(y:as("y") * m:input("weights", y:shape(), any))
  end
end

local function grid(m, name, rows, columns, dtype, value)
  local values = {}
  for i = 0, rows - 1 do
    for j = 0, columns - 1 do values[#values + 1] = value(i, j) end
  end
  return m:constant(name, {rows, columns}, values, {dtype = dtype})
end

local function scattered(i, j) return j == 0 or (i + 1) * j % 3 == 1 end

local masks = {
  added = function(m, queries, keys) return m:constant("mask", {queries, keys}, any) end,
  trained = function(m, _, keys) return m:param("bias", {4, 1, keys}, any) end,
  keeps = function(m, queries, keys)
    return grid(m, "mask", queries, keys, "i64", function(...) return scattered(...) and 1 or 0 end)
  end,
}

ls.case("it is softmax(q kT / sqrt(size) + mask) v", {
  tags = tags, matrix = {mask = {"none", "added", "trained", "keeps"}, causal = {false, true}},
}, function(t, p)
  local config = {queries = 5, keys = p.causal and 7 or 3, causal = p.causal, mask = masks[p.mask]}
  local fused = t:train{model = model(config), dtype = "f64"}

  function config.mask(m, queries, keys)
    local hidden = grid(m, "hidden", queries, keys, "f64", function(i, j)
      return (p.causal and j > i or p.mask == "keeps" and not scattered(i, j)) and -math.huge or 0
    end)
    local added = masks[p.mask] and p.mask ~= "keeps" and masks[p.mask](m, queries, keys)
    return added and hidden + added or hidden
  end
  function config.attend(q, k, v, options)
    return ls.nn.scaled_dot_product_attention(q, ls.repeat_interleave(k, 2, 1),
      ls.repeat_interleave(v, 2, 1), options.mask)
  end
  t:equivalent(fused, t:train{model = model(config), dtype = "f64"}, {"value/y", "grad/*"})
end)

ls.case("a query that sees no key gives zeros, and gets no gradient", {
  tags = tags, matrix = {precision = precisions.names, mask = {"i64", "f32"}},
}, function(t, p)
  local function second_is_hidden(m)
    local values = p.mask == "i64" and {1, 0, 1} or {0, -math.huge, 0}
    return m:constant("mask", {3, 1}, values, {dtype = p.mask})
  end
  local run = t:train{
    model = model{batch = 1, heads = 1, kv_heads = 1, queries = 3, mask = second_is_hidden},
    amp = precisions.amp[p.precision],
  }
  for _, name in ipairs{"value/y", "grad/q"} do
    t:equal({table.unpack(run:values(name), 5, 8)}, {0, 0, 0, 0})
  end
end)

-- The judges hold each of these runs to its own f64 step.
ls.case("the last tile may be short", {
  tags = tags, matrix = {length = {33, 65, 129}, precision = {"f32", "bf16"}},
}, function(t, p)
  local run = t:train{
    model = model{batch = 1, heads = 2, kv_heads = 1, queries = p.length, size = 8,
      causal = p.length == 65, mask = masks.keeps},
    amp = precisions.amp[p.precision],
  }
  t:check(run:norm("grad/q") > 0, "q has a gradient to judge")
end)

-- Every score is near -140, so a key of padding that scored 0 would outweigh them past f32's range.
-- TF32 keeps too little of such scores to judge more than that the gradient is finite.
ls.case("scores may all be very low", {
  tags = tags, allow = {"zero"}, matrix = {precision = precisions.names},
}, function(t, p)
  local run = t:train{
    model = model{batch = 1, heads = 1, kv_heads = 1, queries = 8, keys = 64, size = 16,
      offset = 6},
    amp = precisions.amp[p.precision] and {dtype = p.precision},
  }
  t:check(run:norm("grad/q") < math.huge, "q's gradient is finite")
end)

ls.case("batch and heads may be split", {
  tags = {"ops", "attention", "parallel"},
  matrix = {plan = {{dp = 2}, {tp = 2}}, kv_heads = {1, 2}},
}, function(t, p)
  local mask = p.kv_heads == 1 and masks.trained or masks.keeps
  local job = {model = model{kv_heads = p.kv_heads, causal = true, mask = mask}}
  t:equivalent(t:train(job, {parallel = p.plan}), t:train(job), {"value/y", "grad/*"})
end)

ls.case("recompute moves no bit", {tags = {"ops", "attention", "recompute"}}, function(t)
  local job = {model = model{causal = true}, amp = precisions.amp.bf16}
  t:identical(t:train(job, {recompute = {blocks = {"attention"}}}), t:train(job))
end)
