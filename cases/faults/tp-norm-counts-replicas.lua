local ls = require "lockstep"

ls.fault{
  title = "A replicated parameter counts in the global norm once for each rank",
  source = "https://github.com/ROCm/TransformerEngine/pull/715",
  tags = {"optimizer", "parallel"},
  rewrite = function(program)
    for _, norm in ipairs(program.tp > 1 and program:find{kind = "squared_norm"} or {}) do
      if not norm.inputs[1].split_tp then
        norm.outputs[1]:replace(function(squared) return squared * program.tp end)
      end
    end
  end,
}
