local ls = require "lockstep"

ls.fault{
  title = "The global norm leaves out the experts' gradients",
  source = "https://github.com/NVIDIA/Megatron-LM/pull/5916",
  tags = {"experts"},
  rewrite = function(program)
    for _, norm in ipairs(program:find{kind = "squared_norm"}) do
      if norm.inputs[1].split_ep then
        norm.outputs[1]:replace(function(squared) return squared:filled(0) end)
      end
    end
  end,
}
