local ls = require "lockstep"

ls.fault{
  title = "A grouped matmul leaves the rows of other experts' tokens unwritten",
  source = "https://github.com/huggingface/transformers/pull/48205",
  tags = {"experts"},
  ops = {matmul = function(call)
    local tokens, weights = table.unpack(call.inputs)
    if #tokens.shape ~= 3 or #weights.shape ~= 3 or call.attrs.transpose_a == 1 then return end
    local width, columns = tokens.shape[3], call.outputs[1].shape[3]
    local x, y, stale = tokens:values(), call.outputs[1]:values(), call.stale[1]:values()
    for row = 0, tokens.shape[1] * tokens.shape[2] - 1 do
      local routed = false
      for i = 1, width do routed = routed or x[row * width + i] ~= 0 end
      local first = row * columns + 1
      if not routed then table.move(stale, first, first + columns - 1, first, y) end
    end
    call:give(1, call.outputs[1]:with_values(y))
  end},
}
