-- Catches an optimizer that goes wrong on 16-bit weights without masters. Where it keeps its state,
-- and where it rounds, is the backend's convention, to which the update judge holds it.
local ls = require "lockstep"
local mlp = require "models.mlp"

local optimizers = {
  sgd = ls.sgd{lr = 0.1, weight_decay = 0.1},
  momentum = ls.momentum{lr = 0.1, weight_decay = 0.1},
  adamw = ls.adamw{lr = 0.01, weight_decay = 0.1, eps = 1e-3}, -- f16 cannot hold the usual eps
}

ls.case("16-bit weights are updated without masters", {
  tags = {"optimizer"},
  matrix = {dtype = {"f16", "bf16"}, optimizer = {"sgd", "momentum", "adamw"}},
}, function(t, p)
  local job = {model = mlp(), dtype = p.dtype, steps = 2, optimizer = optimizers[p.optimizer]}
  local run = t:train(job)
  t:differs(run:at{step = 2}, run:at{step = 1}, {"weight/*"})
end)
