-- FP8 at the sizes of real layers. Catches a scale from the wrong block far into a matrix, an amax
-- that misses the end of a large tensor, and a long sum that never moves to f32.
local ls = require "lockstep"
local llama3 = require "models.llama3"
local sizes = require "models.sizes"

local TOKENS, MANY_TOKENS = 16384, 131072
local tags = {"large", "kernels", "fp8"}

local function check(t, lengths, settings)
  settings.m, settings.n, settings.k = sizes.product(t, "bf16", lengths)
  settings.repeats = settings.numbers == "exact" and 1 or 2
  t:product(settings)
end

-- y = x w, dx = dy w', and dw = x' dy.
ls.case("a feed-forward layer in FP8", {
  tags = tags, matrix = {model = sizes.names, scaling = {"tensor", "block"}},
}, function(t, p)
  local inputs, outputs = sizes[p.model].hidden, sizes[p.model].inner
  local by_weight, by_tokens = "tensors", "tensors"
  if p.scaling == "block" then by_weight, by_tokens = "squares", "lines" end
  for _, numbers in ipairs{"exact", "normal"} do
    check(t, {TOKENS, outputs, inputs}, {dtype = "e4m3", numbers = numbers, scales = by_weight})
    check(t, {TOKENS, inputs, outputs},
      {dtype = "e5m2", numbers = numbers, scales = by_weight, transpose_b = true})
    check(t, {outputs, inputs, TOKENS},
      {dtype = "e5m2", numbers = numbers, scales = by_tokens, transpose_a = true, result = "f32"})
  end
end)

ls.case("an FP8 weight's gradient over many tokens", {
  tags = tags, matrix = {numbers = {"exact", "normal", "positive", "equal", "one-large"}},
}, function(t, p)
  check(t, {4096, 4096, MANY_TOKENS}, {dtype = "e5m2", numbers = p.numbers, transpose_a = true})
end)

for _, kernel in ipairs(ls.kernels{fp8 = true}) do
  if kernel.op == "amax" or kernel.op == "quantize" then
    ls.case(kernel.name .. " of a layer's activations", {tags = tags}, function(t)
      local columns = sizes.llama3_8b.inner
      local rows = math.floor(sizes.most_elements(t, "bf16", 4, 2 ^ 28) // columns)
      t:kernel_at(kernel.name, "bf16", {rows, columns}, {pattern = "loud_end"})
    end)
  end
  if kernel.op == "amax" or kernel.op == "quantize" or kernel.op == "scaled_matmul" then
    ls.case(kernel.name, {tags = tags}, function(t) t:sweep(kernel.name, "bf16") end)
  end
end

ls.case("a block's step in FP8 matches one card", {
  tags = {"large", "parallel", "amp", "fp8"}, matrix = {scaling = {"current", "delayed", "block"}},
}, function(t, p)
  local width = t:device().gpu and 1024 or 256
  local job = {
    model = llama3{width = width, length = t:device().simulated and 8 or 96, vocabulary = 512},
    steps = 2, optimizer = ls.adamw{lr = 1e-4}, amp = {dtype = "bf16", fp8 = {scaling = p.scaling}},
  }
  t:equivalent(t:train(job, {parallel = {dp = 2, zero = 3}}), t:train(job))
end)
