-- A decoder whose feed-forward layers are mixtures of SwiGLU experts, with top-k routing and no
-- token dropped. Its blocks are embed, layer0 and so on (each with attention and moe inside), norm
-- and head. Each layer traces its router's scores, as value/layer0.moe.scores.
local ls = require "lockstep"

local nn = ls.nn

local DEFAULTS = {
  batch = 8, length = 4, vocabulary = 16, heads = 2, layers = 1, experts = 4, top_k = 2,
  width = 8,
  inner = false, -- the width of an expert, if not `width`
  idle = false,  -- an expert, from 0, that the router never chooses
}

local by_columns, by_rows = {bias = false, tp = "column"}, {bias = false, tp = "row"}

local function attention(m, x, heads)
  local h = nn.rms_norm(m, "norm", x)
  local function project(name)
    return nn.split_heads(nn.linear(m, name, h, x:size(-1), by_columns), heads)
  end
  local mixed = ls.attention(project("q"), project("k"), project("v"), {causal = true})
  return x + nn.linear(m, "out", nn.merge_heads(mixed), x:size(-1), by_rows)
end

local function router(m, h, config)
  local logits = nn.linear(m, "router", h, config.experts, {bias = false})
  if not config.idle then return ls.softmax(logits) end
  local bias = {}
  for expert = 0, config.experts - 1 do bias[expert + 1] = expert == config.idle and -30 or 0 end
  return ls.softmax(logits + m:constant("bias", {config.experts}, bias))
end

local function moe(m, x, config)
  local width, inner = config.width, config.inner or config.width
  local function project(name, h, out, tp)
    local shape = {config.experts, h:size(-1), out}
    local init = ls.normal(0, 1 / math.sqrt(h:size(-1)))
    return ls.matmul(h, m:param(name, shape, init, {experts = true, tp = tp}))
  end
  local function swiglu(h)
    local gated = nn.silu(project("gate", h, inner, 2)) * project("up", h, inner, 2)
    return project("down", gated, width, 1)
  end
  local h = nn.rms_norm(m, "norm", x)
  -- One score divided by itself would leave the router without a gradient.
  return x + nn.route(h, router(m, h, config):as("scores"), config.top_k,
    function(routed) return m:block("experts", swiglu, routed) end, {normalize = config.top_k > 1})
end

return function(given)
  local config = ls.settings(given, DEFAULTS)
  local shape, vocabulary = {config.batch, config.length}, config.vocabulary

  return function(m)
    local tokens = m:input("tokens", shape, ls.integers(0, vocabulary))
    local labels = m:input("labels", shape, ls.integers(0, vocabulary))

    local x = nn.embedding(m, "embed", tokens, vocabulary, config.width,
      {init = ls.normal(0, 1), tp = "row"})
    for index = 0, config.layers - 1 do
      x = m:block("layer" .. index, function()
        local attended = m:block("attention", attention, m, x, config.heads)
        return m:block("moe", moe, m, attended, config)
      end)
    end
    local logits = nn.linear(m, "head", nn.rms_norm(m, "norm", x), vocabulary, by_columns)
    return ls.cross_entropy(logits, labels)
  end
end
