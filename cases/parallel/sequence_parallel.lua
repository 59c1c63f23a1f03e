-- Catches a replicated norm whose gradient covers one slice of the sequence, shards that all draw
-- one dropout mask, and gradients that are summed across tensor-parallel ranks in 16 bits.
local ls = require "lockstep"

local tags = {"parallel", "sequence"}

-- The norm is wide enough for the envelope to see if its gradients have passed through 16 bits.
local function model(m)
  local x = m:input("x", {2, 6, 80}, ls.normal(0, 1))
  local h = ls.gelu(ls.nn.linear(m, "up", x, 12, {tp = "column"}))
  h = x + ls.dropout(ls.nn.linear(m, "down", h, 80, {tp = "row"}), 0.5)
  h = ls.nn.linear(m, "head", ls.nn.layer_norm(m, "norm", h):as("normed"), 8, {tp = "column"})
  return ls.mse(h, m:input("y", {2, 6, 8}, ls.normal(0, 1)))
end

ls.case("a split sequence matches one card", {
  tags = tags, matrix = {plan = {{tp = 2}, {dp = 2, tp = 2}, {tp = 4, uneven = true}}},
}, function(t, p)
  local job = {model = model, steps = 2, optimizer = ls.sgd{lr = 0.1}}
  local plan = {dp = p.plan.dp, tp = p.plan.tp, uneven = p.plan.uneven, sequence = true}
  local run = t:train(job, {parallel = plan})
  local share = #run:at{rank = 0}:values("value/normed") / #run:values("value/normed")
  t:check(share < 1 / (plan.dp or 1), "no sequence was split")
  t:equivalent(run, t:train(job))
end)

ls.case("every sum of gradients runs in reduce_dtype", {
  tags = tags, matrix = {dp = {1, 2}},
}, function(t, p)
  local run = t:train{
    model = model, amp = {level = "O2", dtype = "bf16"},
    parallel = {dp = p.dp, tp = 2, sequence = true, reduce_dtype = "f32"},
  }
  local sums = run:count{op = "all_reduce", phase = "backward"}
  t:check(sums > 0, "no gradient was summed")
  t:equal(run:count{op = "all_reduce", phase = "backward", dtype = "f32"}, sums)
end)
