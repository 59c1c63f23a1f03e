-- Catches an optimizer whose formula differs on a backend: epsilon inside the root, a bias
-- correction off by one, coupled for decoupled decay. Ten steps in f64 let the state build up.
local ls = require "lockstep"

local function model(m)
  local x = m:input("x", {6, 4}, ls.normal(0, 1))
  local w = m:param("w", {4, 3}, ls.normal(0, 1))
  local b = m:param("b", {3}, ls.normal(0, 1))
  return ls.mse(ls.matmul(x, w) + b, m:input("y", {6, 3}, ls.normal(0, 1)))
end

-- Binary settings are exact in every type, so they test the formula alone. Decimal ones also show
-- whether a backend narrows its settings to f32 on the way.
local settings = {
  binary = {lr = 2 ^ -4, momentum = 0.875, betas = {0.75, 0.9375}, eps = 2 ^ -10, decay = 2 ^ -3},
  decimal = {lr = 0.05, momentum = 0.9, betas = {0.9, 0.999}, eps = 1e-3, decay = 0.1},
}

local function make_optimizer(kind, given)
  local options = {lr = given.lr, weight_decay = given.decay}
  if kind == "momentum" then
    options.momentum = given.momentum
  elseif kind ~= "sgd" then
    options.betas, options.eps = given.betas, given.eps
  end
  return ls[kind](options)
end

ls.case("ten updates follow the formula", {
  tags = {"ops", "optimizer"},
  matrix = {optimizer = {"sgd", "momentum", "adam", "adamw"}, settings = {"binary", "decimal"}},
}, function(t, p)
  local optimizer = make_optimizer(p.optimizer, settings[p.settings])
  local run = t:train{model = model, dtype = "f64", steps = 10, optimizer = optimizer}
  t:equal(run:values("updates"), {10})
  t:differs(run:at{step = 9}, run:at{step = 10}, {"weight/w", "weight/b"})
end)
