local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "Label smoothing averages over the rank's own part of the vocabulary",
  source = "https://github.com/NVIDIA/Megatron-LM/issues/7464",
  tags = {"parallel"},
  rewrite = function(program)
    for _, reduce in ipairs(program:find{kind = "all_reduce", over = "tp", phase = "forward"}) do
      local mean = parts.behind_views(reduce.inputs[1]).producer
      if mean.kind == "mean" and mean.attrs.from == #mean.inputs[1].shape - 1 then
        mean:set{divisor = mean.inputs[1].shape[mean.attrs.to]}
        reduce:bypass()
      end
    end
  end,
}
