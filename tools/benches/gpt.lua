-- The GPT of cases/paddle/gpt_amp.lua at upstream's size, on one card, for time_steps.
local ls = require "lockstep"
local gpt = require "models.gpt"

local amp = {
  f32 = false,
  f16 = {
    level = "O1", dtype = "f16", promote = "activations",
    white = {"softmax", "layer_norm", "gelu"}, black = {"cross_entropy"},
    loss_scale = {init = 32768, grow_after = 1000, shrink = 0.8, shrink_after = 2},
  },
}

ls.case("step", {matrix = {dtype = {"f32", "f16"}}}, function(t, p)
  local program = t:compile{
    model = gpt{
      batch = 8, length = 512, positions = 1024, vocabulary = 1000, width = 64, heads = 8,
    },
    steps = 5, optimizer = ls.adam{lr = 1e-5}, clip = {tensor_norm = 1}, amp = amp[p.dtype],
  }
  t:equal(program:count{op = "softmax", dtype = p.dtype}, 2)
end)
