-- Every op in every type, with each axis through every octave up to 2^21. Catches a bug that sits
-- where a kernel changes its method: a dropped last block, a grid or an index that is too small.
local ls = require "lockstep"

-- Ops for which a tensor is more than a run of elements need other axes beside the long one.
local BESIDE = {
  add = 2, sub = 2, mul = 2, div = 2, expand = 2, matmul = 4, transpose = 4, slice = 2, pad = 2,
  concat = 2, sum = 2, mean = 2, softmax = 2, softmax_grad = 2, logsumexp = 2, cross_entropy = 2,
  cross_entropy_grad = 2, layer_norm = 3, layer_norm_grad = 3, embedding = 4, embedding_grad = 4,
  token_cross_entropy = 2, token_cross_entropy_grad = 2, attention = 4, attention_grad = 4,
  attention_mask_grad = 4,
}

for _, kernel in ipairs(ls.kernels{features = true}) do
  -- A collective's tensors grow with its group, so one size of group goes all the way.
  local shorter = kernel.collective and not kernel.name:find("on 2 ranks")
  local options = {up_to = shorter and 1 << 15 or 1 << 21, beside = BESIDE[kernel.op] or 1}
  -- Past 2^13 keys of equal weight, rounding those to bf16 could account for any result.
  if kernel.op:find("^attention") then options.up_to = 1 << 13 end
  if kernel.axes > 0 then
    ls.case(kernel.name, {tags = {"large", "kernels"}, matrix = {dtype = kernel.dtypes}},
      function(t, p) t:sweep(kernel.name, p.dtype, options) end)
  end
end
