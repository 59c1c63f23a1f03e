-- FP8 products run on tensor cores of their own kind, at twice the rate of 16-bit ones. The seed
-- chooses the types, the scales, the shape and the numbers.
local ls = require "lockstep"
local llama3 = require "models.llama3"
local sizes = require "models.sizes"

local tags = {"burn", "fp8"}

local function any(list) return list[math.random(#list)] end

-- The operands lie as the tensor cores take them, so that the device spends its time multiplying.
ls.case("FP8 products", {tags = tags}, function(t)
  local device = t:device()
  local unit = device.gpu and 1024 or 256
  local work = device.simulated and 0 or device.gpu and 2 ^ 48 or 2 ^ 34
  for _, numbers in ipairs{"exact", any{"normal", "heavy-tailed", "positive", "alternating"}} do
    local m, n, k = sizes.product(t, "bf16",
      {unit * math.random(6, 10), unit * math.random(6, 10), unit * math.random(14, 26)}, 2 ^ 34)
    t:product{
      dtype = any{"e4m3", "e5m2"}, m = m, n = n, k = k, transpose_b = true, numbers = numbers,
      result = any{"bf16", "f32"}, exponents = {math.random(-20, 6), math.random(-20, 6)},
      repeats = math.max(2, math.floor(work / (1.0 * m * n * k))),
    }
  end
end)

ls.case("FP8 steps", {tags = tags}, function(t)
  local run = t:train{
    model = llama3{width = t:device().gpu and 128 or 32, length = 8 * math.random(2, 8)},
    steps = 2, optimizer = ls.adamw{lr = 1e-3},
    amp = {dtype = "bf16", fp8 = {scaling = any{"current", "delayed"}}},
  }
  t:differs(run:at{step = 1}, run:at{step = 2}, {"param/*"})
end)
