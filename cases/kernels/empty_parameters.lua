-- Optimizers update their parameters in batches. Catches a batch that is not launched, or not
-- finished, because its first or last member has no elements.
local ls = require "lockstep"

local normal = ls.normal(0, 1)

local OPTIMIZERS = {
  sgd = ls.sgd{lr = 0.1}, momentum = ls.momentum{lr = 0.1}, adam = ls.adam{lr = 0.01},
  adamw = ls.adamw{lr = 0.01},
}

local function model(empty_at)
  return function(m)
    local x, parts = m:input("x", {4, 6}, normal), {}
    for place = 1, 3 do
      local columns = place == empty_at and 0 or 5
      parts[place] = ls.matmul(x, m:param("w" .. place, {6, columns}, normal))
    end
    return ls.mse(ls.concat(parts, 1), m:input("y", {4, 10}, normal))
  end
end

ls.case("an empty parameter beside real ones", {
  tags = {"kernels", "optimizer"},
  matrix = {optimizer = {"sgd", "momentum", "adam", "adamw"}, place = {1, 2, 3}},
}, function(t, p)
  local run = t:train{model = model(p.place), optimizer = OPTIMIZERS[p.optimizer], steps = 2}
  t:differs(run:at{step = 1}, run:at{step = 2}, {p.place == 1 and "param/w2" or "param/w1"})
end)
