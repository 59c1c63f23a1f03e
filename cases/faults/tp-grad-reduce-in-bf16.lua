local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "A norm's gradients are summed across tensor-parallel ranks in 16 bits",
  source = "https://github.com/pytorch/pytorch/pull/190627",
  tags = {"sequence"},
  rewrite = function(program)
    for _, reduce in ipairs(program.half and parts.norm_reductions(program) or {}) do
      reduce.outputs[1]:replace(function(sum)
        local part = reduce.inputs[1]:cast(program.half)
        return part:apply("all_reduce", {}, reduce.attrs):cast(sum.dtype)
      end)
      reduce:bypass()
    end
  end,
}
