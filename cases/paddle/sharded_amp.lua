-- After Paddle's semi_auto_parallel_simple_net_amp. Catches a gradient that is not reduced, or is
-- reduced twice, when two matmuls are split across ranks under mixed precision.
local ls = require "lockstep"
local precisions = require "models.precisions"
local upstream = require "models.paddle.sharded_amp"

local tags = {"paddle", "parallel", "amp"}
local plans = {{dp = 2}, {tp = 2}}
local upstream_matrix = {level = {"O1", "O2"}, plan = plans}

-- The outputs are near 77,000, above f16's largest number, so upstream compares infinities only.
ls.case("upstream's data overflows alike on one card and on two", {
  tags = tags, matrix = upstream_matrix, allow = {"nonfinite"},
}, function(t, p)
  local job = upstream.job(p.level, ls.uniform(0, 1))
  local sharded = t:train(job, {parallel = p.plan})
  t:close(sharded, t:train(job), {rtol = 1e-5}, {"loss", "raw_grad/w0", "raw_grad/w1"})
  for _, name in ipairs{"loss", "raw_grad/w0", "raw_grad/w1"} do
    local lowest = math.huge
    for _, value in ipairs(sharded:values(name)) do
      if value < lowest then lowest = value end
    end
    t:equal(lowest, math.huge, name)
  end
end)

-- On finite data, correct runs miss upstream's rtol in a third or more of the gradients' elements.
ls.case("on finite data, sharded f16 matches one card", {
  tags = tags, matrix = upstream_matrix,
}, function(t, p)
  local job = upstream.job(p.level, ls.uniform(0, 1 / 392))
  t:equivalent(t:train(job, {parallel = p.plan}), t:train(job))
end)

ls.case("sharded training matches one card", {
  tags = tags, matrix = {precision = precisions.names, plan = plans},
}, function(t, p)
  local job = {
    model = upstream.model(32, ls.xavier()), steps = 3, optimizer = ls.sgd{lr = 0.01},
    amp = precisions.amp[p.precision],
  }
  t:equivalent(t:train(job, {parallel = p.plan}), t:train(job))
end)
