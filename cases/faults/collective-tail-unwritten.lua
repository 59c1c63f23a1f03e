local ls = require "lockstep"

local PACK = 8

ls.fault{
  title = "An all-reduce on one rank writes only whole packs of elements",
  source = "https://github.com/NVIDIA/nccl/issues/1950",
  tags = {"kernels", "parallel"},
  ops = {all_reduce = function(call)
    if #call.outputs > 1 then return end
    local bits, stale = call.outputs[1]:bits(), call.stale[1]:bits()
    for index = #bits - #bits % PACK + 1, #bits do bits[index] = stale[index] end
    call:give(1, call.outputs[1]:with_bits(bits))
  end},
}
