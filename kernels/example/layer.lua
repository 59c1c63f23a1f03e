-- Would catch a wrong add, relu or matmul in the example device, which has only these three ops.
local ls = require "lockstep"

ls.case("a dense layer", function(t)
  local run = t:eval(function(m)
    local x = m:input("x", {2, 3}, {1, 2, 3, 4, 5, 6})
    local w = m:param("w", {3, 2}, {1, 0, 0, 1, 1, -1})
    local b = m:param("b", {2}, {0.5, -2})
    return ls.relu(ls.matmul(x, w) + b)
  end)
  t:equal(run:values("out"), {4.5, 0, 10.5, 0})
end)
