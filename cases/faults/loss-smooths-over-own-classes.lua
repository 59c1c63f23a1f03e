local ls = require "lockstep"

ls.fault{
  title = "A fused loss divides its smoothing by the size of the rank's own part of the vocabulary",
  tags = {"losses"},
  rewrite = function(program)
    for _, loss in ipairs(program:find{kind = "token_cross_entropy_grad"}) do
      local shape = loss.outputs[1].shape
      if shape[#shape] ~= loss.attrs.classes then loss:set{classes = shape[#shape]} end
    end
  end,
}
