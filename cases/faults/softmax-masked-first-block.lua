local ls = require "lockstep"

local BLOCK = 64

ls.fault{
  title = "A running maximum turns a row into NaN when its first block is wholly masked",
  source = "https://github.com/Dao-AILab/flash-attention/issues/1930",
  tags = {"kernels"},
  ops = {softmax = function(call)
    local x, y = call.inputs[1], call.outputs[1]
    local axis = #x.shape - 1
    if x.shape[axis + 1] <= BLOCK then return end
    -- The first block's softmax is NaN in just those rows, and else adds zero.
    local head = x:slice(axis, 0, BLOCK):apply("softmax"):slice(axis, 0, 1)
    call:give(1, y + head * head:filled(0))
  end},
}
