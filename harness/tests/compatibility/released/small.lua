-- The cases from which release 0.1.0 wrote the files in this folder. Changing them spoils those.
local ls = require "lockstep"

local function model(m)
  local x = m:input("x", {8, 4}, ls.normal())
  local y = m:block("layer", function() return ls.relu(ls.nn.linear(m, "fc", x, 6)) end)
  return ls.mse(y, m:input("y", {8, 6}, ls.normal()))
end

ls.case("single", function(t)
  local run = t:train{model = model, steps = 2, optimizer = ls.adamw{}, amp = {dtype = "bf16"},
    clip = {global_norm = 0.5}, recompute = {blocks = {"layer"}}}
  t:equal(run:values("updates"), {2})
end)

ls.case("split", function(t)
  local run = t:train{model = model, optimizer = ls.sgd{lr = 0.1}, accumulate = 2,
    parallel = {dp = 2, sync = "buckets"}}
  t:equal(run:values("updates"), {1})
end)
