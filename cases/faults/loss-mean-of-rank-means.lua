-- A rank's own labels, repeated for every rank, make the count that an average of means implies.
local ls = require "lockstep"

ls.fault{
  title = "Each data-parallel rank divides the loss by its own count of labels",
  tags = {"losses"},
  rewrite = function(program)
    if program.dp == 1 or program.micro_batches > 1 then return end
    local loss = program:find{kind = "token_cross_entropy"}[1]
    for _, mean in ipairs(loss and program:find{kind = "counted_mean"} or {}) do
      local own, copies = loss.inputs[2], {}
      for rank = 2, program.dp do copies[rank - 1] = own end
      mean:change_input(2, function() return own:apply("concat", copies) end)
    end
  end,
}
