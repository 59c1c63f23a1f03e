local ls = require "lockstep"
local parts = require "parts"

--- How many micro-batches hold a counted token, from the weights of the whole batch.
local function filled(weights, micro_batches)
  local size = 1
  for _, length in ipairs(weights.shape) do size = size * length end
  local counts = weights:apply("reshape", {}, {shape = {micro_batches, size // micro_batches}})
  counts = counts:apply("sum", {}, {from = 1, to = 2}):cast("f64")
  return (counts / (counts + 1e-300)):apply("sum", {}, {to = 1})
end

ls.fault{
  title = "A short last window is divided by the full number of micro-batches",
  source = "https://github.com/modelscope/ms-swift/pull/10084",
  tags = {"accumulate"},
  rewrite = function(program)
    local window = program.micro_batches
    for _, mean in ipairs(window > 1 and program:find{kind = "weighted_mean"} or {}) do
      local total = mean.inputs[3]
      local sum = parts.behind_views(total, true).producer
      if sum.kind == "sum" and sum.inputs[1].shape[1] % window == 0 then
        total:replace(function()
          return total * (window / filled(sum.inputs[1], window)):cast(total.dtype)
        end)
      end
    end
  end,
}
