-- A multi-layer perceptron with a mean squared error. Its blocks are layer0, layer1 and so on.
-- Tensor parallelism splits them by columns and by rows in turn.
local ls = require "lockstep"

local DEFAULTS = {
  batch = 8, activation = ls.relu,
  widths = {16, 32, 8}, -- of the input and of each layer's output
  dropout = false,      -- the probability, after each activation
}

return function(given)
  local config = ls.settings(given, DEFAULTS)
  local batch, widths, activation = config.batch, config.widths, config.activation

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
