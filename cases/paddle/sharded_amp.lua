-- After Paddle's semi_auto_parallel_simple_net_amp. Catches a gradient that is not reduced, or is
-- reduced twice, when two matmuls are split across ranks under mixed precision.
local ls = require "lockstep"
local precisions = require "models.precisions"

local function two_matmuls(width, weights)
  return function(m)
    local x = m:input("x", {16, width}, ls.uniform(0, 1))
    local label = m:input("label", {16, 10}, ls.uniform(0, 1))
    local w0 = m:param("w0", {width, width}, weights, {tp = 1})
    local w1 = m:param("w1", {width, 10}, weights, {tp = 0})
    return ls.mse(ls.matmul(ls.matmul(x, w0), w1), label)
  end
end

local function upstream_job(level, weights)
  return {
    model = two_matmuls(784, weights), amp = {level = level, dtype = "f16", loss_scale = 1024},
  }
end

local tags = {"paddle", "parallel", "amp"}
local plans = {{dp = 2}, {tp = 2}}
local upstream_matrix = {level = {"O1", "O2"}, plan = plans}

-- The outputs are near 77,000, above f16's largest number, so upstream compares infinities only.
ls.case("upstream's data overflows alike on one card and on two", {
  tags = tags, matrix = upstream_matrix, allow = {"nonfinite"},
}, function(t, p)
  local job = upstream_job(p.level, ls.uniform(0, 1))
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
  local job = upstream_job(p.level, ls.uniform(0, 1 / 392))
  t:equivalent(t:train(job, {parallel = p.plan}), t:train(job))
end)

ls.case("sharded training matches one card", {
  tags = tags, matrix = {precision = precisions.names, plan = plans},
}, function(t, p)
  local job = {
    model = two_matmuls(32, ls.xavier()), steps = 3, optimizer = ls.sgd{lr = 0.01},
    amp = precisions.amp[p.precision],
  }
  t:equivalent(t:train(job, {parallel = p.plan}), t:train(job))
end)
