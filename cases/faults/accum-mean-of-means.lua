-- The whole batch's count is the last input of each op that reads it.
local ls = require "lockstep"

ls.fault{
  title = "Each micro-batch divides by its own count of tokens",
  source = "https://github.com/huggingface/transformers/issues/24725",
  tags = {"accumulate"},
  rewrite = function(program)
    if program.micro_batches == 1 then return end
    local shares = program.micro_batches * program.dp
    for _, mean in ipairs(program:find{kind = "weighted_mean"}) do
      local weights, total = mean.inputs[2], mean.inputs[3]
      mean:before()
      local own = weights:apply("sum", {}, {to = #weights.shape}) * shares
      for _, reader in ipairs(total:readers()) do
        reader:change_input(#reader.inputs, function() return own:cast(total.dtype) end)
      end
    end
  end,
}
