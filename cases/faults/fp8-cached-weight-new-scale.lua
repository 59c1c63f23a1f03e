local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "Later micro-batches read the cached FP8 weight with a scale that has since moved on",
  source = "https://github.com/NVIDIA/TransformerEngine/issues/1047",
  tags = {"fp8"},
  rewrite = function(program)
    for _, quantize in ipairs(program:find{kind = "quantize"}) do
      local weight = quantize.inputs[1]
      if quantize.micro > 0 and parts.is_param(parts.behind_views(weight, true)) then
        quantize.outputs[2]:replace(function(inverse)
          if #inverse.shape > 0 then return inverse end
          return inverse:filled(1) / (448 / weight:apply("amax"))
        end)
      end
    end
  end,
}
