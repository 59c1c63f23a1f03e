local ls = require "lockstep"

ls.fault{
  title = "Recomputation draws new dropout masks",
  source = "https://github.com/allenai/OLMo-core/pull/828",
  tags = {"recompute"},
  rewrite = function(program)
    local offset
    for _, dropout in ipairs(program:find{kind = "dropout"}) do
      if dropout.phase == "recompute" then dropout:change_input(2, offset) end
      offset = dropout.outputs[3]
    end
  end,
}
