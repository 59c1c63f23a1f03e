local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "A norm's gradients cover only the rank's part of the sequence",
  source = "https://github.com/NVIDIA/Megatron-LM/issues/1446",
  tags = {"sequence"},
  rewrite = function(program)
    for _, reduce in ipairs(parts.norm_reductions(program)) do reduce:bypass() end
  end,
}
