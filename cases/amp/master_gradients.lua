-- Catches 16-bit parameters whose gradients are unscaled, added or clipped before they are widened,
-- or that are not their masters rounded anew at each step. On PyTorch, O1 is autocast, and O2 is
-- FSDP2's MixedPrecisionPolicy.
local ls = require "lockstep"

local tags = {"amp", "optimizer"}

-- Every weight meets only a matmul, which both levels run in 16 bits.
local function model(m)
  local h = m:input("x", {8, 12}, ls.normal(0, 1))
  for layer = 1, 2 do
    h = ls.tanh(ls.matmul(h, m:param("w" .. layer, {12, 12}, ls.xavier())))
  end
  return ls.mse(h, m:input("y", {8, 12}, ls.normal(0, 1)))
end

ls.case("O2 with master gradients gives O1's bits", {
  tags = tags,
  matrix = {dtype = {"f16", "bf16"}, plan = {{dp = 1}, {dp = 2, zero = 3}}},
}, function(t, p)
  local job = {
    model = model, steps = 4, optimizer = ls.adamw{lr = 0.01}, clip = {global_norm = 0.05},
    accumulate = 2, parallel = p.plan,
  }
  local scale = p.dtype == "f16" and {init = 3000} or nil
  local o1 = t:train(job, {amp = {dtype = p.dtype, loss_scale = scale}})
  local o2 = t:train(job, {
    amp = {level = "O2", dtype = p.dtype, loss_scale = scale, master_grad = true},
  })
  t:identical(o2, o1, {"loss", "grad/*", "weight/*"})
  t:differs(o2, o1, {"param/*"})
end)

ls.case("a norm's parameters stay wide beside sharded 16-bit ones, through a restart", {
  tags = tags,
}, function(t)
  local job = {
    model = require "models.gpt"{batch = 4, length = 2, width = 4, vocabulary = 8, layers = 1},
    steps = 2, optimizer = ls.adamw{lr = 0.01},
    amp = {level = "O2", dtype = "bf16", master_grad = true},
  }
  t:equivalent(t:train(job, {parallel = {dp = 2, zero = 3}, restart_after = 1}), t:train(job))
end)
