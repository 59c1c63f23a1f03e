local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "Experts' gradients are not averaged over the ranks whose tokens they see",
  source = "https://github.com/pytorch/pytorch/issues/160285",
  tags = {"experts"},
  rewrite = function(program)
    for _, fetch in ipairs(parts.expert_gradients(program)) do
      fetch.inputs[1]:replace(function(gradient) return gradient * program.ep end)
    end
  end,
}
