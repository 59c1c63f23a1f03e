local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "A long 16-bit matmul rounds the sum of each half to 16 bits",
  source = "https://github.com/NVIDIA/TransformerEngine/pull/3440",
  tags = {"amp"},
  ops = {matmul = function(call)
    local dtype, depth = call.outputs[1].dtype, parts.depth(call)
    if depth < 256 or (dtype ~= "f16" and dtype ~= "bf16") then return end
    local half = depth // 2
    local first, second = parts.product(call, 0, half), parts.product(call, half, depth)
    call:give(1, first:cast(dtype) + second:cast(dtype))
  end},
}
