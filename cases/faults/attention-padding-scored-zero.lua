-- The padding's keys are zero, so its probabilities exp(0 - lse) add 0 to dq, unless they overflow.
local ls = require "lockstep"

local TILE = 128

ls.fault{
  title = "Attention's backward pass gives the padding of its last tile a score of 0",
  source = "https://github.com/pytorch/pytorch/issues/196678",
  tags = {"attention"},
  ops = {attention_grad = function(call)
    local dq, lse = call.outputs[1], call.inputs[5]
    if call.inputs[2].shape[3] % TILE ~= TILE // 2 then return end
    local size, values = dq.shape[4], dq:values()
    local padding = lse:apply("neg"):apply("exp"):cast(dq.dtype):values()
    for row, log_sum in ipairs(lse:values()) do
      for index = (row - 1) * size + 1, log_sum > -math.huge and row * size or 0 do
        values[index] = values[index] + padding[row] * 0
      end
    end
    call:give(1, dq:with_values(values))
  end},
}
