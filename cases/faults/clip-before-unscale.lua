local ls = require "lockstep"

ls.fault{
  title = "The clip measures gradients that are still scaled",
  source = "https://github.com/Lightning-AI/pytorch-lightning/issues/9330",
  tags = {"scaler", "optimizer"},
  rewrite = function(program)
    for _, norm in ipairs(program:find{kind = "squared_norm"}) do
      local unscale = norm.inputs[1].producer
      if unscale.kind == "unscale" then norm:change_input(1, unscale.inputs[1]) end
    end
  end,
}
