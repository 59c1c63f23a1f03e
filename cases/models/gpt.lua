-- The GPT of Paddle's auto-parallel tests: pre-norm layers, learned positions, and logits tied to
-- the word table. Its blocks are embed, layer0, layer1 and so on, norm and head.
local ls = require "lockstep"

local nn = ls.nn

local DEFAULTS = {
  batch = 2, length = 8, vocabulary = 32, heads = 2, layers = 2,
  width = 16,        -- the feed-forward layers are four times as wide
  positions = false, -- the rows of the position table, if not `length`
  causal = false,    -- Paddle's test adds a mask of ones and zeros, which hides nothing
}

local init = ls.normal(0, 0.02)
local by_columns, by_rows = {init = init, tp = "column"}, {init = init, tp = "row"}

local function attention(m, x, heads, mask)
  local function project(name)
    return nn.split_heads(nn.linear(m, name, x, x:size(-1), by_columns), heads)
  end
  local mixed = nn.scaled_dot_product_attention(project("q"), project("k"), project("v"), mask)
  return nn.linear(m, "out", nn.merge_heads(mixed), x:size(-1), by_rows)
end

local function layer(m, x, heads, mask)
  x = x + m:block("attention", attention, m, nn.layer_norm(m, "norm1", x), heads, mask)
  local h = nn.linear(m, "fc1", nn.layer_norm(m, "norm2", x), 4 * x:size(-1), by_columns)
  return x + nn.linear(m, "fc2", ls.gelu(h, {approximate = "tanh"}), x:size(-1), by_rows)
end

local function tables(length, causal)
  local positions, mask = {}, {}
  local past, future = causal and 0 or 1, causal and -1e4 or 0
  for query = 1, length do
    positions[query] = query - 1
    for key = 1, length do mask[#mask + 1] = key <= query and past or future end
  end
  return positions, mask
end

return function(given)
  local config = ls.settings(given, DEFAULTS)
  local length, width, vocabulary = config.length, config.width, config.vocabulary
  local shape = {config.batch, length}

  return function(m)
    local positions, mask_values = tables(length, config.causal)
    local tokens = m:input("tokens", shape, ls.integers(0, vocabulary))
    local labels = m:input("labels", shape, ls.integers(0, vocabulary))
    local loss_mask = m:input("loss_mask", shape, ls.fill(1))
    local mask = m:constant("mask", {length, length}, mask_values)
    local words = m:param("words", {vocabulary, width}, init, {tp = 0})

    local x = m:block("embed", function()
      local places = m:constant("places", {length}, positions, {dtype = "i64"})
      return ls.embedding(words, tokens)
        + nn.embedding(m, "positions", places, config.positions or length, width, {init = init})
    end)
    for index = 0, config.layers - 1 do
      x = m:block("layer" .. index, layer, m, x, config.heads, mask)
    end
    x = nn.layer_norm(m, "norm", x)
    local logits = m:block("head", function() return ls.matmul(x, ls.transpose(words, 0, 1)) end)
    return ls.weighted_mean(ls.cross_entropy(logits, labels, {reduction = "none"}), loss_mask)
  end
end
