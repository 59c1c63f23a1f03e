local ls = require "lockstep"
local parts = require "parts"

local TILE = 32

ls.fault{
  title = "A matmul leaves out the terms after its last whole tile",
  source = "https://github.com/NVIDIA/cutlass/issues/3536",
  tags = {"kernels"},
  ops = {matmul = function(call)
    local depth = parts.depth(call)
    if depth > TILE and depth % TILE > 0 then
      call:give(1, parts.product(call, 0, depth - depth % TILE):cast(call.outputs[1].dtype))
    end
  end},
}
