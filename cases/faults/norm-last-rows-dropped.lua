local ls = require "lockstep"

local MANY, BLOCK = 2048, 8

ls.fault{
  title = "With thousands of rows, layer norm's bias gradient leaves out the last partial block",
  source = "https://github.com/BobMcDear/attorch/issues/18",
  tags = {"kernels"},
  ops = {layer_norm_grad = function(call)
    local dy = call.inputs[1]
    local rows = #dy.shape == 2 and dy.shape[1] or 0
    if rows < MANY or rows % BLOCK == 0 then return end
    local kept = dy:slice(0, 0, rows - rows % BLOCK):cast(call.outputs[3].dtype)
    call:give(3, kept:apply("sum", {}, {from = 0, to = 1}))
  end},
}
