-- Would catch: gradients that data parallelism sums where it should average, and a loss scale that
-- is not taken out again before the update.
local ls = require "lockstep"

-- A model declares its inputs and parameters, and returns the loss.
local function model(m)
  local x = m:input("x", {8, 32}, ls.normal(0, 1))
  local y = m:input("y", {8, 4}, ls.uniform(0, 1))
  local w0 = m:param("w0", {32, 64}, ls.xavier())
  local w1 = m:param("w1", {64, 4}, ls.xavier())
  return ls.mse(ls.matmul(ls.tanh(ls.matmul(x, w0)), w1), y)
end

-- The function runs once for each point `p` of the matrix.
ls.case("two ranks train like one", {
  matrix = {dtype = {"f16", "bf16"}},
}, function(t, p)
  local job = {
    model = model, steps = 3, optimizer = ls.sgd{lr = 0.1},
    amp = {level = "O1", dtype = p.dtype, loss_scale = 1024},
  }
  -- Each t:train is held against the reference by itself, so there is no tolerance to pick.
  t:equivalent(t:train(job, {parallel = {dp = 2}}), t:train(job))
end)
