local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "The optimizer divides by the loss scale again",
  source = "https://github.com/Lightning-AI/pytorch-lightning/issues/15501",
  tags = {"scaler"},
  rewrite = function(program)
    local unscale = program:find{kind = "unscale"}[1]
    for _, update in ipairs(unscale and parts.updates(program) or {}) do
      update:change_input(2, function(g)
        return g:apply("unscale", {unscale.inputs[2], unscale.inputs[3]})
      end)
    end
  end,
}
