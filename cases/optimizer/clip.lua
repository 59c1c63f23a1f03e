-- Catches a clip that sees scaled gradients, counts a replicated parameter once for each rank, or
-- takes a shard's norm for the whole.
local ls = require "lockstep"
local mlp = require "models.mlp"

local job = {model = mlp(), steps = 2, optimizer = ls.sgd{lr = 0.1}}

ls.case("a binding clip is the same under every plan", {
  tags = {"optimizer", "parallel"},
  matrix = {
    clip = {{global_norm = 0.01}, {tensor_norm = 0.01}},
    plan = {{tp = 2}, {dp = 2, zero = 2}, {dp = 2, tp = 2, zero = 1}},
  },
}, function(t, p)
  local sharded = t:train(job, {clip = p.clip, parallel = p.plan})
  t:equivalent(sharded, t:train(job, {clip = p.clip}))
  t:differs(sharded, t:train(job, {parallel = p.plan}), {"weight/*"})
end)

ls.case("a clip that does not bind changes no bit, whatever the loss scale", {
  tags = {"optimizer", "scaler"},
}, function(t)
  local amp = {dtype = "f16", loss_scale = 1024}
  t:identical(t:train(job, {amp = amp, clip = {global_norm = 100}}), t:train(job, {amp = amp}))
end)
