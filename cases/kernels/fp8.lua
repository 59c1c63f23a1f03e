-- FP8's kernels. Catches a cast that overflows where it should saturate or the reverse, a scale
-- that belongs to another block, a lost tail of a sum, and an adder that is narrower than declared.
local ls = require "lockstep"

local tags = {"kernels", "fp8"}
local COMPUTES = {amax = true, quantize = true, scaled_matmul = true}

for _, kernel in ipairs(ls.kernels{fp8 = true}) do
  if COMPUTES[kernel.op] then
    ls.case(kernel.name, {tags = tags, matrix = {dtype = kernel.dtypes}}, function(t, p)
      t:kernel(kernel.name, p.dtype, {draws = 3})
      if p.dtype == "bf16" then t:patterns(kernel.name, p.dtype) end
      if p.dtype == "f32" then t:sweep(kernel.name, p.dtype, {up_to = 1 << 11}) end
    end)
  elseif not kernel.collective or kernel.name:find("on 2 ranks") then
    ls.case(kernel.name, {tags = tags}, function(t)
      for _, dtype in ipairs(kernel.dtypes) do
        t:kernel(kernel.name, dtype)
        if kernel.op == "cast" and dtype ~= "i64" and dtype ~= "u8" then
          t:every_input(kernel.name, dtype)
          t:patterns(kernel.name, dtype)
        end
      end
    end)
  end
end

-- The report says how many bits each adder keeps.
ls.case("the adder is as wide as the device declares", {
  tags = tags, matrix = {dtype = {"e4m3", "e5m2", "bf16", "f16", "f32"}},
}, function(t, p)
  t:adder(p.dtype)
end)

ls.case("every element of an FP8 product of many tiles", {
  tags = tags, matrix = {scales = {"tensors", "lines", "squares"}},
}, function(t, p)
  t:product{dtype = "e4m3", m = 144, n = 272, k = 288, transpose_b = true, scales = p.scales,
    result = "f32", repeats = 1}
  t:product{dtype = "e5m2", m = 129, n = 131, k = 130, transpose_a = true, scales = p.scales,
    numbers = "normal"}
end)
