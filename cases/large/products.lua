-- Matmuls at the sizes of real layers, with every element checked. Catches an error in one element,
-- in far rows or columns, in long sums only, or in one range of magnitudes.
local ls = require "lockstep"
local sizes = require "models.sizes"

local TOKENS, MANY_TOKENS = 16384, 131072
local tags = {"large", "kernels"}

local function check(t, dtype, lengths, settings, on_cpu)
  settings.dtype = dtype
  settings.m, settings.n, settings.k = sizes.product(t, dtype, lengths, on_cpu)
  t:product(settings)
end

-- y = x w, dx = dy w', and dw = x' dy.
local function check_layer(t, dtype, tokens, inputs, outputs)
  for _, numbers in ipairs{"exact", "normal"} do
    local repeats = numbers == "exact" and 1 or 2
    check(t, dtype, {tokens, outputs, inputs}, {numbers = numbers, repeats = repeats})
    check(t, dtype, {tokens, inputs, outputs},
      {numbers = numbers, repeats = repeats, transpose_b = true})
    check(t, dtype, {inputs, outputs, tokens},
      {numbers = numbers, repeats = repeats, transpose_a = true})
  end
end

local by_model = {tags = tags, matrix = {model = sizes.names, dtype = sizes.floats}}
local by_dtype = {tags = tags, matrix = {dtype = sizes.floats}}

ls.case("a feed-forward layer", by_model, function(t, p)
  check_layer(t, p.dtype, TOKENS, sizes[p.model].hidden, sizes[p.model].inner)
end)

ls.case("the logits", {tags = tags, matrix = {model = {"gpt2", "llama3_8b"}, dtype = sizes.floats}},
  function(t, p)
    check_layer(t, p.dtype, TOKENS // 4, sizes[p.model].hidden, sizes[p.model].vocabulary)
  end)

ls.case("a weight's gradient over many tokens", {
  tags = tags,
  matrix = {dtype = {"bf16", "f32"}, numbers = {
    "exact", "normal", "heavy-tailed", "positive", "equal", "one-large", "halves", "alternating",
  }},
}, function(t, p)
  check(t, p.dtype, {4096, 4096, MANY_TOKENS}, {numbers = p.numbers, transpose_a = true})
end)

-- With a GPU of 64 GiB, the first result and the second left operand pass 2^32 elements.
ls.case("many tokens at once", by_dtype, function(t, p)
  check(t, p.dtype, {MANY_TOKENS + 8, 32768, 1024}, {repeats = 1})
  check(t, p.dtype, {MANY_TOKENS + 8, 1024, 32768}, {repeats = 1, transpose_b = true})
end)

ls.case("all three lengths are long", by_dtype, function(t, p)
  for transposes = 0, 3 do
    local n = transposes == 0 and 4096 or 1024 + transposes
    check(t, p.dtype, {n, n, n},
      {transpose_a = transposes & 1 > 0, transpose_b = transposes & 2 > 0, repeats = 1}, 2 ^ 36)
  end
end)

-- An operand spans more binades than lie between two steps, so no range of magnitudes is left out.
ls.case("every range of magnitudes", {
  tags = tags, matrix = {dtype = sizes.floats, numbers = {"exact", "normal"}},
}, function(t, p)
  local top, step = 126, 4
  if p.dtype == "f16" then top, step = 15, 2 elseif p.dtype == "f64" then top, step = 1020, 24 end
  local n = t:device().gpu and 4096 or 512
  for exponent = -top, top, step do
    for _, exponents in ipairs{{exponent, 0}, {exponent // 2, exponent // 2}, {0, exponent}} do
      check(t, p.dtype, {n, n, n}, {numbers = p.numbers, exponents = exponents, repeats = 1})
    end
  end
end)

ls.case("attention's products", by_model, function(t, p)
  local model = sizes[p.model]
  local most = sizes.most_elements(t, p.dtype, 4, 2 ^ 26)
  local lengths = sizes.shrink({2048, 2048, model.hidden // model.heads, model.heads}, 2,
    function(m, n, k, batches) return math.max(m * n, m * k, k * n) * batches <= most end)
  t:kernel_at("matmul with batches", p.dtype, lengths, {calls = 2})
end)
