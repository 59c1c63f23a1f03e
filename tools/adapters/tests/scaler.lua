-- A scaler's life, for the stand-in on which Paddle's GradScaler works but no op runs in 16 bits.
local ls = require "lockstep"
local mlp = require "models.mlp"

ls.case("skips, shrinks and grows across a restart", {
  allow = {"unused"}, matrix = {plan = {{tp = 2}, {dp = 2}, {dp = 2, sync = "buckets"}}},
}, function(t, p)
  local run = t:train{
    model = mlp(), steps = 4, optimizer = ls.adam{lr = 0.01}, clip = {global_norm = 0.1},
    amp = {dtype = "f16", loss_scale = {init = 64, grow_after = 2}},
    overflow = {step = 2, rank = 1, param = "layer0.fc.weight"},
    restart_after = 3, parallel = p.plan,
  }
  local scales = {}
  for step = 1, 4 do scales[step] = run:at{step = step}:values("scale")[1] end
  t:equal(scales, {64, 32, 32, 64})
  t:equal(run:values("updates"), {3})
  t:identical(run:at{step = 2}, run:at{step = 1}, {"weight/*", "state/*"})
  t:differs(run:at{step = 4}, run:at{step = 3}, {"weight/*"})
end)
