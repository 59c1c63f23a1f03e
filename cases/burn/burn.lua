-- One round of the burn: `--tags burn --for 10m` repeats it with fresh seeds. Faulty hardware errs
-- only with some kernels, types and ranges of values, so the seed chooses all three.
local ls = require "lockstep"
local gpt = require "models.gpt"
local sizes = require "models.sizes"

local tags = {"burn"}
local ROUNDED = {"normal", "normal", "heavy-tailed", "positive", "one-large", "alternating"}

local function any(list) return list[math.random(#list)] end

-- Training's own range of sizes half of the time; the type's whole range otherwise.
local function any_exponent(dtype)
  local top = dtype == "f16" and 15 or dtype == "f64" and 1020 or 126
  return math.random(2) == 1 and math.random(-12, 6) or math.random(-top, top)
end

-- The host prepares each product while the device waits, so each is repeated for long enough to
-- hide that. Libraries run their fastest kernels, and draw the most power, on aligned lengths.
local function any_product(t, dtype, numbers)
  local device = t:device()
  local unit = device.gpu and 1024 or 256
  local lengths = {}
  for axis, least in ipairs{6, 6, 14} do -- checking costs a pass over m by n, which a long k hides
    lengths[axis] = unit * math.random(least, 2 * least - 2) + 8 * math.random(0, 1)
  end
  local m, n, k = sizes.product(t, dtype, lengths, 2 ^ 36)
  local work = device.simulated and 0 or device.gpu and 2 ^ 48 or 2 ^ 36.5
  if device.gpu and sizes.bytes[dtype] > 2 then work = work / (dtype == "f32" and 16 or 64) end
  t:product{
    dtype = dtype, m = m, n = n, k = k, numbers = numbers,
    transpose_a = math.random(2) == 1, transpose_b = math.random(2) == 1,
    exponents = {any_exponent(dtype), any_exponent(dtype)},
    repeats = math.max(2, math.floor(work / (1.0 * m * n * k))),
  }
end

ls.case("products", {tags = tags, matrix = {dtype = sizes.floats}}, function(t, p)
  math.randomseed(t.seed, sizes.bytes[p.dtype] + #p.dtype * 16)
  any_product(t, p.dtype, "exact")
  any_product(t, p.dtype, any(ROUNDED))
end)

ls.case("other ops", {tags = tags}, function(t)
  local kernels = {}
  for _, kernel in ipairs(ls.kernels{features = true}) do
    local elsewhere = kernel.collective or kernel.op == "matmul" or kernel.op:find("^attention")
    if kernel.axes > 1 and not elsewhere then kernels[#kernels + 1] = kernel end
  end
  local elements = t:device().gpu and 1 << 21 or 1 << 18
  for _ = 1, 12 do
    local kernel, columns = any(kernels), math.random(16, 1 << math.random(7, 13))
    local rows = elements // columns
    local ids = kernel.op:find("^embedding") and rows or 1
    t:kernel_at(kernel.name, any(kernel.dtypes), {rows, columns, ids}, {calls = 1})
  end
end)

ls.case("whole steps", {tags = tags}, function(t)
  local dtype = any{"bf16", "f16", "f32"}
  local width = t:device().gpu and 128 or 64
  local run = t:train{
    model = gpt{layers = 1, width = width, length = 8 * math.random(2, 8), vocabulary = 256},
    steps = 2, optimizer = any{ls.adamw{lr = 1e-3}, ls.momentum{lr = 1e-2}},
    amp = dtype ~= "f32" and {level = "O1", dtype = dtype, loss_scale = 1024},
  }
  t:differs(run:at{step = 1}, run:at{step = 2}, {"param/*"})
end)
