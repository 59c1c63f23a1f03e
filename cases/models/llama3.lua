-- Llama 3 as it is fine-tuned: fused attention with grouped heads, rotary positions from sines and
-- cosines, rows that are padded on the left, labels that leave the padding out and, if asked, LoRA
-- on a frozen model. Its blocks are embed, layer0 and so on (each with attention and mlp inside),
-- norm and head. Adapters are named *.lora_a, *.lora_b and *.magnitude.
local ls = require "lockstep"

local nn = ls.nn

local DEFAULTS = {
  batch = 2, length = 8, vocabulary = 32, heads = 4, kv_heads = 2, layers = 1, width = 16,
  inner = false,     -- the width of the feed-forward layers, if not twice `width`
  smoothing = 0,     -- of the labels
  lora = false,      -- the rank of adapters on q, v and out; all else is then frozen
  dora = false,      -- the adapters also train each output's magnitude
  head_mask = false, -- a factor for each head's result
}

local IGNORED, ROTARY_BASE = -100, 500000

local function count_up(length)
  local values = {}
  for index = 1, length do values[index] = index - 1 end
  return values
end

-- Each row has more padding than the one before, so that ranks and micro-batches differ in weight.
-- Under a causal mask, a token of padding sees no key at all.
local function padded_rows(config)
  local present, labels = {}, {}
  for row = 0, config.batch - 1 do
    for place = 0, config.length - 1 do
      local real = place >= row * config.length // config.batch
      present[#present + 1] = real and 1 or 0
      labels[#labels + 1] = real and (7 * place + 11 * row + 3) % config.vocabulary or IGNORED
    end
  end
  return present, labels
end

-- The angles are f32 in a job of any type: bf16 cannot count past 256.
local function rotary_tables(m, length, size)
  local places = m:constant("places", {length, 1}, count_up(length), {dtype = "f32"})
  local planes = m:constant("planes", {size // 2}, count_up(size // 2), {dtype = "f32"})
  local angles = ls.tile(places * ls.exp(planes * (-2 * math.log(ROTARY_BASE) / size)), {2})
  return ls.cos(angles), ls.sin(angles)
end

local function rotate(x, shared)
  local half = x:size(-1) // 2
  local turned = ls.concat({-ls.slice(x, -1, half, 2 * half), ls.slice(x, -1, 0, half)}, -1)
  return x * shared.cos + turned * shared.sin
end

local function linear(m, name, x, out, tp, config)
  return nn.linear(m, name, x, out, {bias = false, tp = tp, frozen = config.frozen})
end

-- x (W + A B). B starts small but not at zero, so that A has a gradient from the first step. DoRA
-- divides by the norms of the columns, and lets no gradient through those.
local function adapted(m, name, x, out, tp, config)
  if not config.lora then return linear(m, name, x, out, tp, config) end
  return m:block(name, function()
    local width, rows, columns = x:size(-1), tp == "row" and 0, tp == "column" and -1
    local weight = m:param("weight", {width, out}, ls.xavier(),
      {tp = rows or columns, frozen = true})
    local a = m:param("lora_a", {width, config.lora}, ls.xavier(), {tp = rows})
    local b = m:param("lora_b", {config.lora, out}, ls.normal(0, 0.1), {tp = columns})
    local y = ls.matmul(x, weight) + ls.matmul(ls.matmul(x, a), b)
    if not config.dora then return y end
    local merged = weight + ls.matmul(a, b)
    local magnitude = m:param("magnitude", {out}, ls.fill(1), {tp = columns})
    return y * (magnitude * ls.detach(ls.rsqrt(ls.sum(merged * merged, 0))))
  end)
end

local function attention(m, x, config, shared)
  local h, width = nn.rms_norm(m, "norm", x, {frozen = config.frozen}), x:size(-1)
  local function project(layer, name, heads)
    return nn.split_heads(layer(m, name, h, heads * width // config.heads, "column", config), heads)
  end
  local q = rotate(project(adapted, "q", config.heads), shared)
  local k = rotate(project(linear, "k", config.kv_heads), shared)
  local v = project(adapted, "v", config.kv_heads)
  local mixed = ls.attention(q, k, v, {causal = true, mask = shared.mask})
  if config.head_mask then
    mixed = mixed * m:constant("head_mask", {config.heads, 1, 1}, config.head_mask, {tp = 0})
  end
  return x + adapted(m, "out", nn.merge_heads(mixed), width, "row", config)
end

local function swiglu(m, x, config)
  local h, width = nn.rms_norm(m, "norm", x, {frozen = config.frozen}), x:size(-1)
  local inner = config.inner or 2 * width
  local gate = nn.silu(linear(m, "gate", h, inner, "column", config))
  local up = linear(m, "up", h, inner, "column", config)
  return x + linear(m, "down", gate * up, width, "row", config)
end

return function(given)
  local config = ls.settings(given, DEFAULTS)
  local batch, length, vocabulary = config.batch, config.length, config.vocabulary
  config.frozen = config.lora ~= false

  return function(m)
    local present, targets = padded_rows(config)
    local tokens = m:input("tokens", {batch, length}, ls.integers(0, vocabulary))
    local labels = m:input("labels", {batch, length}, targets, {dtype = "i64"})
    local shared = {mask = m:input("present", {batch, 1, 1, length}, present, {dtype = "i64"})}
    shared.cos, shared.sin = rotary_tables(m, length, config.width // config.heads)

    local x = nn.embedding(m, "embed", tokens, vocabulary, config.width,
      {init = ls.normal(0, 1), tp = "row", frozen = config.frozen})
    for index = 0, config.layers - 1 do
      x = m:block("layer" .. index, function()
        return m:block("mlp", swiglu, m, m:block("attention", attention, m, x, config, shared),
          config)
      end)
    end
    x = nn.rms_norm(m, "norm", x, {frozen = config.frozen})
    return ls.cross_entropy(linear(m, "head", x, vocabulary, "column", config), labels,
      {ignore_index = IGNORED, label_smoothing = config.smoothing})
  end
end
