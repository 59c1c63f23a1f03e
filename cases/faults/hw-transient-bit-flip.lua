local ls = require "lockstep"

local flipped = false

ls.fault{
  title = "Once, on one rank, the lowest bit of a matmul's element flips",
  source = "https://arxiv.org/html/2604.00726v1",
  tags = {"parallel"},
  ops = {matmul = function(call)
    local bits = not flipped and call.rank == 1 and call.step == 2 and call.outputs[1]:bits()
    if not bits or #bits == 0 then return end
    flipped = true
    bits[#bits // 2 + 1] = bits[#bits // 2 + 1] ~ 1
    call:give(1, call.outputs[1]:with_bits(bits))
  end},
}
