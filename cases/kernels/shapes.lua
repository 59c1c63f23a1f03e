-- The quick part of large/shapes.lua and large/products.lua. Catches a kernel that is wrong only
-- between two sizes, or drops the last block of a long axis.
local ls = require "lockstep"

-- Ops that sum along an axis change their method the most often, and get the longer sweep.
local SUMS = {
  sum = true, softmax = true, cross_entropy = true, cross_entropy_grad = true, layer_norm = true,
  layer_norm_grad = true, embedding_grad = true, token_cross_entropy = true,
}

for _, kernel in ipairs(ls.kernels{features = true}) do
  if kernel.axes > 0 and not kernel.collective then
    ls.case(kernel.name, {tags = {"kernels"}}, function(t)
      local dtype = kernel.name == "cast to f32" and "f16" or "f32"
      local pairwise = kernel.op:find("^attention")
      t:sweep(kernel.name, dtype, {up_to = 1 << (SUMS[kernel.op] and 14 or pairwise and 8 or 10)})
    end)
  end
end

ls.case("every element of a product of many tiles", {
  tags = {"kernels"}, matrix = {dtype = {"f32", "f16", "bf16"}},
}, function(t, p)
  t:product{dtype = p.dtype, m = 264, n = 256, k = 136, transpose_b = true, repeats = 1}
  t:product{dtype = p.dtype, m = 129, n = 131, k = 130, numbers = "normal"}
end)
