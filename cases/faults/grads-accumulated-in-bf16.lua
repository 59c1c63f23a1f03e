local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "Micro-batches' gradients are added in a 16-bit buffer",
  source = "https://github.com/deepspeedai/DeepSpeed/issues/1800",
  tags = {"accumulate", "amp"},
  rewrite = function(program)
    for _, add in ipairs(program.half and parts.accumulations(program) or {}) do
      add.outputs[1]:replace(function(sum) return sum:cast(program.half, sum.dtype) end)
    end
  end,
}
