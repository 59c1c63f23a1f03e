local ls = require "lockstep"

ls.fault{
  title = "The backward pass of label smoothing forgets to leave out the ignored rows",
  tags = {"losses"},
  ops = {token_cross_entropy_grad = function(call)
    local attrs, dx = call.attrs, call.outputs[1]
    if attrs.smoothing == 0 then return end
    local classes, dy, values = dx.shape[#dx.shape], call.inputs[1]:values(), dx:values()
    for row, label in ipairs(call.inputs[3]:values()) do
      for index = (row - 1) * classes + 1, label == attrs.ignore_index and row * classes or 0 do
        values[index] = -dy[row] * attrs.smoothing / attrs.classes
      end
    end
    call:give(1, dx:with_values(values))
  end},
}
