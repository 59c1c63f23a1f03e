local ls = require "lockstep"

ls.fault{
  title = "Amaxes are shared among data-parallel ranks, but not among tensor-parallel ones",
  source = "https://github.com/NVIDIA/Megatron-LM/pull/442",
  tags = {"fp8", "parallel"},
  rewrite = function(program)
    for _, gather in ipairs(program:find{kind = "all_gather", over = "tp", phase = "update"}) do
      local own, reader = gather.inputs[1], gather.outputs[1]:readers()[1]
      if reader.kind == "amax" then
        reader.outputs[1]:replace(function(shared)
          return own:apply("reshape", {}, {shape = shared.shape})
        end)
      end
    end
  end,
}
