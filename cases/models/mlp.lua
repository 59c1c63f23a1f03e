-- A multi-layer perceptron with a mean squared error. Its blocks are layer0, layer1 and so on.
-- Tensor parallelism splits them by columns and by rows in turn.
local ls = require "lockstep"

---@class MlpConfig
---@field batch? integer 8
---@field widths? integer[] Of the input and of each layer's output: {16, 32, 8}.
---@field activation? function ls.relu
---@field dropout? number After each activation: none.

---@param config? MlpConfig
return function(config)
  config = config or {}
  local batch, widths = config.batch or 8, config.widths or {16, 32, 8}
  local activation = config.activation or ls.relu

  return function(m)
    local x = m:input("x", {batch, widths[1]}, ls.normal(0, 1))
    local y = m:input("y", {batch, widths[#widths]}, ls.normal(0, 1))
    for layer = 1, #widths - 1 do
      x = m:block("layer" .. layer - 1, function()
        local split = layer % 2 == 1 and "column" or "row"
        local h = ls.nn.linear(m, "fc", x, widths[layer + 1], {tp = split})
        if layer == #widths - 1 then return h end
        return config.dropout and ls.dropout(activation(h), config.dropout) or activation(h)
      end)
    end
    return ls.mse(x, y)
  end
end
