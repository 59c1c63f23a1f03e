-- Catches a checkpoint that loses the masters, the optimizer's state, the scaler's counters, the
-- schedule's place or a rank's random state. `restart_after` saves all state to a file, forgets it,
-- and loads it again.
local ls = require "lockstep"
local mlp = require "models.mlp"

-- The scale grows in step 4 only if the count of good steps survives the restart.
local scale = {init = 64, grow_after = 4}

ls.case("a resumed run equals the unbroken one", {
  tags = {"resume"},
  matrix = {with = {
    {},
    {amp = {level = "O1", dtype = "f16", loss_scale = scale}},
    {amp = {level = "O2", dtype = "f16", loss_scale = scale}},
    {parallel = {dp = 2, sync = "buckets"}},
    {parallel = {dp = 2, zero = 1}},
    {parallel = {dp = 4, sync = "buckets", bucket_bytes = 256}}, -- here the order of a sum counts
    {parallel = {dp = 2, tp = 2, zero = 1}, amp = {level = "O2", dtype = "bf16"}},
  }},
}, function(t, p)
  local job = {
    model = mlp{dropout = 0.25}, steps = 5, amp = p.with.amp, parallel = p.with.parallel,
    optimizer = ls.adamw{lr = function(update) return update / 512 end},
  }
  local state = {"loss", "grad/*", "weight/*", "param/*", "state/*", "lr"}
  if job.amp and job.amp.loss_scale then state[#state + 1] = "scale" end
  t:identical(t:train(job, {restart_after = 2}), t:train(job), state)
end)

-- By then the scale has grown, and the second overflow shrinks it only if the first is remembered.
ls.case("a restart between two overflows loses neither", {tags = {"resume", "scaler"}}, function(t)
  local param = "layer0.fc.bias"
  local job = {
    model = mlp(), steps = 4, optimizer = ls.momentum{lr = 0.01},
    amp = {dtype = "f16", loss_scale = {init = 64, grow_after = 1, shrink_after = 2}},
    overflow = {{step = 2, param = param}, {step = 3, param = param}},
  }
  t:identical(t:train(job, {restart_after = 2}), t:train(job), {"weight/*", "state/*", "scale"})
end)

-- Beside 16-bit parameters the state may be wider than they are, and must come back so.
ls.case("optimizer state comes back in its own type and bits", {
  tags = {"resume", "optimizer"},
  matrix = {dtype = {"f32", "bf16"}, optimizer = {"momentum", "adam"}},
}, function(t, p)
  local job = {model = mlp(), dtype = p.dtype, steps = 3, optimizer = ls[p.optimizer]{lr = 0.01}}
  t:identical(t:train(job, {restart_after = 2}), t:train(job), {"state/*", "weight/*"})
end)
