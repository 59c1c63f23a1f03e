-- The model and job of Paddle's test_dygraph_recompute.
local ls = require "lockstep"

local upstream = {}

--- Five blocks, block0 to block4.
---@param batch integer
---@param width integer
---@return function
function upstream.model(batch, width)
  return function(m)
    local function linear(name, x, out) return ls.nn.linear(m, name, x, out, {bias = false}) end
    local x = m:input("x", {batch, width}, ls.normal(0, 1))
    for index = 0, 4 do
      x = m:block("block" .. index, function()
        local h = ls.relu(ls.dropout(linear("fc0", x, width), 0.5))
        return linear("fc2", ls.relu(linear("fc1", h, width)), index == 4 and 1 or width)
      end)
    end
    return ls.mean(x)
  end
end

-- Upstream's autocast is always on, and its weights stay in f32 even at O2.
local modes = {
  ["O1"] = {level = "O1"},
  ["O1 scaled"] = {level = "O1", loss_scale = {init = 4096}},
  ["O2 scaled"] = {level = "O2", loss_scale = {init = 4096}, cast_params = false},
}

---@param mode "O1"|"O1 scaled"|"O2 scaled"
---@return lockstep.Job
function upstream.job(mode)
  return {
    model = upstream.model(1, 10), steps = 10, optimizer = ls.sgd{lr = 0.01}, amp = modes[mode],
  }
end

return upstream
