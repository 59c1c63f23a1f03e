-- A Llama-style decoder: RMSNorm, rotary positions, a causal mask, SwiGLU, no biases, and a loss
-- that leaves out padding. Its blocks are embed, layer0 and so on (each with attention and mlp
-- inside), norm and head.
local ls = require "lockstep"

local nn = ls.nn

local DEFAULTS = {
  batch = 2, length = 8, vocabulary = 32, heads = 2, layers = 1,
  width = 16,
  inner = false, -- the width of the feed-forward layers, if not twice `width`
}

local by_columns, by_rows = {bias = false, tp = "column"}, {bias = false, tp = "row"}

-- A constant whose element at (i, j), counting from 0, is value(i, j).
local function grid(m, name, rows, columns, value)
  local values = {}
  for i = 0, rows - 1 do
    for j = 0, columns - 1 do values[#values + 1] = value(i, j) end
  end
  return m:constant(name, {rows, columns}, values)
end

local function position_tables(m, length, head_width)
  -- Rounded to 12 bits, so that the tables do not depend on the last bit of the system's libm.
  local function rotary(name, wave)
    return grid(m, name, length, head_width, function(place, j)
      local angle = place / 10000 ^ (j % (head_width // 2) * 2 / head_width)
      return math.floor(wave(angle) * 4096 + 0.5) / 4096
    end)
  end
  return {
    cos = rotary("cos", math.cos),
    sin = rotary("sin", math.sin),
    mask = grid(m, "mask", length, length, function(i, j) return j <= i and 0 or -1e4 end),
  }
end

local function rotate(x, tables)
  local half = x:size(-1) // 2
  local turned = ls.concat({-ls.slice(x, -1, half, 2 * half), ls.slice(x, -1, 0, half)}, -1)
  return x * tables.cos + turned * tables.sin
end

local function attention(m, x, heads, tables)
  local h = nn.rms_norm(m, "norm", x)
  local function project(name)
    return nn.split_heads(nn.linear(m, name, h, x:size(-1), by_columns), heads)
  end
  local q, k = rotate(project("q"), tables), rotate(project("k"), tables)
  local mixed = nn.scaled_dot_product_attention(q, k, project("v"), tables.mask)
  return x + nn.linear(m, "out", nn.merge_heads(mixed), x:size(-1), by_rows)
end

local function swiglu(m, x, inner)
  local h, width = nn.rms_norm(m, "norm", x), x:size(-1)
  local gate = nn.silu(nn.linear(m, "gate", h, inner, by_columns))
  local up = nn.linear(m, "up", h, inner, by_columns)
  return x + nn.linear(m, "down", gate * up, width, by_rows)
end

-- Each row has more padding than the one before, so that ranks and micro-batches differ in weight.
local function padding_mask(batch, length)
  local values = {}
  for row = 0, batch - 1 do
    for place = 0, length - 1 do
      values[#values + 1] = place < length - row * length // batch and 1 or 0
    end
  end
  return values
end

return function(given)
  local config = ls.settings(given, DEFAULTS)
  local batch, length, vocabulary = config.batch, config.length, config.vocabulary
  local width, heads = config.width, config.heads

  return function(m)
    local tokens = m:input("tokens", {batch, length}, ls.integers(0, vocabulary))
    local labels = m:input("labels", {batch, length}, ls.integers(0, vocabulary))
    local loss_mask = m:input("loss_mask", {batch, length}, padding_mask(batch, length))
    local tables = position_tables(m, length, width // heads)

    local x = nn.embedding(m, "embed", tokens, vocabulary, width,
      {init = ls.normal(0, 1), tp = "row"})
    for index = 0, config.layers - 1 do
      x = m:block("layer" .. index, function()
        local attended = m:block("attention", attention, m, x, heads, tables)
        return m:block("mlp", swiglu, m, attended, config.inner or 2 * width)
      end)
    end
    local logits = nn.linear(m, "head", nn.rms_norm(m, "norm", x), vocabulary, by_columns)
    return ls.weighted_mean(ls.cross_entropy(logits, labels, {reduction = "none"}), loss_mask)
  end
end
