-- Tensors large enough that the kernels and judges share them among threads.
local ls = require "lockstep"
local gpt = require "models.gpt"

ls.case("a wide GPT", function(t)
  local run = t:train{
    model = gpt{batch = 4, length = 128, width = 128, layers = 1, vocabulary = 512},
    optimizer = ls.adamw{}, clip = {global_norm = 0.1}, parallel = {dp = 2},
    amp = {level = "O2", dtype = "bf16", loss_scale = 2},
  }
  t:check(run:values("loss")[1] > 0)
end)
