-- Catches bugs that need features together, such as a recomputed block that leaves out its
-- collective or runs in another precision than it first did.
local ls = require "lockstep"
local llama = require "models.llama"

ls.case("a Llama block with tensor parallel, recompute and bf16 matches one card", {
  tags = {"parallel", "recompute", "amp"},
}, function(t)
  local job = {
    model = llama(), steps = 2, optimizer = ls.adamw{lr = 1e-3},
    amp = {level = "O1", dtype = "bf16"}, parallel = {tp = 2}, recompute = {blocks = {"layer0"}},
  }
  local run = t:train(job)
  t:identical(run, t:train(job, {recompute = false}))
  t:equivalent(run, t:train(job, {recompute = false, parallel = false}))
end)
