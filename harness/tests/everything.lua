-- One small case that goes through every pass and judge.
local ls = require "lockstep"

local function model(m)
  local x = m:input("x", {4, 2}, ls.normal(0, 1))
  local h = m:block("hidden", function()
    return ls.dropout(ls.relu(ls.matmul(x, m:param("w", {2, 8}, ls.xavier(), {tp = 1}))), 0.1)
  end)
  return ls.mean(h)
end

ls.case("everything at once", function(t)
  local job = {
    model = model, steps = 2, optimizer = ls.adam{}, clip = {global_norm = 0.1}, restart_after = 1,
    amp = {level = "O2", loss_scale = {init = 8}}, recompute = {blocks = {"hidden"}},
    accumulate = 2, parallel = {dp = 2, tp = 2, sync = "buckets", zero = 1},
  }
  local run = t:train(job)
  t:identical(run:at{rank = 0}, run:at{rank = 2}, "param/*")
  t:equivalent(run, t:train{model = model, steps = 2, optimizer = job.optimizer, clip = job.clip})
end)
