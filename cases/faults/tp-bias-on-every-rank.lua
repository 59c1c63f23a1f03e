local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "A row-split layer's bias is added before the sum, once for each rank",
  source = "https://github.com/PaddlePaddle/Paddle/pull/35186",
  tags = {"parallel"},
  rewrite = function(program)
    for _, add in ipairs(program:find{kind = "add"}) do
      local x = parts.behind_views(add.inputs[1], true)
      local bias = parts.behind_views(add.inputs[2], true)
      if x.producer.kind == "all_reduce" and x.producer.over == "tp" and parts.is_param(bias) then
        add:change_input(2, function(once) return once * program.tp end)
      end
    end
  end,
}
