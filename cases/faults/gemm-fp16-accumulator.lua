local ls = require "lockstep"
local parts = require "parts"

local TILE = 8 -- the terms that one instruction adds before it rounds

ls.fault{
  title = "An f16 matmul keeps its running sum in f16",
  source = "https://github.com/microsoft/onnxruntime/pull/7253",
  tags = {"amp"},
  ops = {matmul = function(call)
    local sum, depth = call.outputs[1]:filled(0), parts.depth(call)
    if sum.dtype ~= "f16" then return end
    for from = 0, depth - 1, TILE do
      sum = (sum:cast("f32") + parts.product(call, from, math.min(from + TILE, depth))):cast("f16")
    end
    call:give(1, sum)
  end},
}
