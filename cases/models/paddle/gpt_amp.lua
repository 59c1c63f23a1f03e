-- The job of Paddle's test_auto_parallel_amp_pass.
local ls = require "lockstep"
local gpt = require "models.gpt"

local upstream = {}

upstream.amp = {
  level = "O1", dtype = "f16", promote = "activations",
  white = {"softmax", "layer_norm", "gelu"}, black = {"cross_entropy"},
  loss_scale = {init = 32768, grow_after = 1000, shrink = 0.8, shrink_after = 2},
}

--- Upstream's sizes are 8, 512, 1024 and 10.
---@param batch integer
---@param length integer
---@param positions integer
---@param steps integer
---@return lockstep.Job
function upstream.job(batch, length, positions, steps)
  return {
    model = gpt{
      batch = batch, length = length, positions = positions,
      vocabulary = 1000, width = 64, heads = 8,
    },
    steps = steps, optimizer = ls.adam{lr = 1e-5}, clip = {tensor_norm = 1},
    parallel = {tp = 2}, amp = upstream.amp,
  }
end

return upstream
