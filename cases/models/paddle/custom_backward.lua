-- The two jobs of Paddle's data_parallel_pylayer.
local ls = require "lockstep"

local upstream = {}

local function model_with(tanh)
  return function(m)
    local x = m:input("x", {2, 5, 20}, ls.normal(0, 1), {grad = true})
    local w = m:param("w", {20, 5}, ls.xavier())
    return ls.mean(ls.nn.linear(m, "linear", ls.matmul(w, tanh(x)), 10))
  end
end

--- The model, with a custom tanh whose derivative is this function of its result.
---@param derivative fun(y: lockstep.Tensor): lockstep.Tensor
---@return function
function upstream.with_derivative(derivative)
  return model_with(ls.custom{
    forward = function(x)
      local y = ls.tanh(x)
      return y, y
    end,
    backward = function(dy, y) return dy * derivative(y) end,
  })
end

upstream.custom = {
  model = upstream.with_derivative(function(y) return 1 - y * y end),
  parallel = {dp = 2, sync = "manual"},
}
upstream.built_in = {model = model_with(ls.tanh), parallel = {dp = 2, sync = "buckets"}}

return upstream
