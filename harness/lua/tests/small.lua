-- Models for the tests beside this file.
local ls = require "lockstep"

local small = {}

--- A model that returns these numbers.
function small.constant(values, dtype)
  return function(m) return m:constant("c", {#values}, values, {dtype = dtype}) end
end

--- loss = sum(w * x), so the gradient of w is x.
function small.dot(x, w)
  return function(m)
    return ls.sum(m:param("w", {#x}, w or ls.fill(1)) * m:constant("x", {#x}, x))
  end
end

function small.two_blocks(m)
  local x = m:input("x", {4, 4}, ls.normal(0, 1))
  for _, name in ipairs{"first", "second"} do
    x = m:block(name, function() return ls.tanh(ls.dropout(ls.nn.linear(m, "fc", x, 4), 0.25)) end)
  end
  return ls.mse(x, m:input("y", {4, 4}, ls.normal(0, 1)))
end

small.job = {model = small.two_blocks, steps = 2, optimizer = ls.sgd{lr = 0.1}}

return small
