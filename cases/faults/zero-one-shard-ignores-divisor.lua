-- A framework's ranks each differentiate the mean of their own samples, and the reduce-scatter
-- divides by the number of ranks. Experts that take all the ranks leave it one shard.
local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "With one shard, the reduce-scatter is skipped, and its divisor with it",
  source = "https://github.com/pytorch/pytorch/pull/167178",
  tags = {"experts", "zero"},
  rewrite = function(program)
    for _, fetch in ipairs(program.zero == 3 and parts.expert_gradients(program) or {}) do
      local scatter = parts.behind_views(fetch.inputs[1], true).producer
      if scatter.kind == "reduce_scatter" and scatter.attrs.size == 1 then
        scatter:change_input(1, function(gradient) return gradient * program.ep end)
      end
    end
  end,
}
