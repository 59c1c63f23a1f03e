-- The model and job of Paddle's semi_auto_parallel_simple_net_amp.
local ls = require "lockstep"

local upstream = {}

---@param width integer
---@param weights lockstep.Source
---@return function
function upstream.model(width, weights)
  return function(m)
    local x = m:input("x", {16, width}, ls.uniform(0, 1))
    local label = m:input("label", {16, 10}, ls.uniform(0, 1))
    local w0 = m:param("w0", {width, width}, weights, {tp = 1})
    local w1 = m:param("w1", {width, 10}, weights, {tp = 0})
    return ls.mse(ls.matmul(ls.matmul(x, w0), w1), label)
  end
end

---@param level "O1"|"O2"
---@param weights lockstep.Source
---@return lockstep.Job
function upstream.job(level, weights)
  return {
    model = upstream.model(784, weights), amp = {level = level, dtype = "f16", loss_scale = 1024},
  }
end

return upstream
