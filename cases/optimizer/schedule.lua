-- Catches a learning-rate schedule that is off by one, or moves on when a step is skipped.
local ls = require "lockstep"
local mlp = require "models.mlp"

local function warm_up(update) return update / 64 end

local function rates(run, steps)
  local values = {}
  for index, step in ipairs(steps) do values[index] = run:at{step = step}:values("lr")[1] end
  return values
end

ls.case("each update takes its own rate", {tags = {"optimizer"}}, function(t)
  local run = t:train{model = mlp(), steps = 3, optimizer = ls.adam{lr = warm_up}}
  t:equal(rates(run, {1, 2, 3}), {1 / 64, 2 / 64, 3 / 64})
end)

ls.case("a skipped step does not advance the schedule", {
  tags = {"optimizer", "scaler"},
}, function(t)
  local run = t:train{
    model = mlp(), steps = 4, optimizer = ls.sgd{lr = warm_up},
    amp = {dtype = "f16", loss_scale = {init = 256}},
    overflow = {step = 2, param = "layer0.fc.bias"},
  }
  t:equal(rates(run, {1, 3, 4}), {1 / 64, 2 / 64, 3 / 64})
end)
