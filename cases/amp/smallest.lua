-- Catches kernels that mishandle a single row or element. In so small a model no error averages
-- out, so these cases are also where a judge is likeliest to raise a false alarm.
local ls = require "lockstep"
local precisions = require "models.precisions"

local nn = ls.nn

local models = {}

function models.scalar(m)
  local x, w = m:input("x", {1, 1}, ls.normal(0, 1)), m:param("w", {1, 1}, ls.normal(0, 1))
  return ls.mse(ls.tanh(ls.matmul(x, w)), m:input("y", {1, 1}, ls.normal(0, 1)))
end

function models.relu(m)
  local h = ls.relu(nn.linear(m, "fc0", m:input("x", {1, 3}, ls.normal(0, 1)), 3))
  return ls.mean(nn.linear(m, "fc1", ls.dropout(h, 0.1), 1))
end

function models.classifier(m)
  local h = nn.layer_norm(m, "norm", nn.linear(m, "fc0", m:input("x", {1, 2}, ls.normal(0, 1)), 3))
  return ls.cross_entropy(nn.linear(m, "fc1", ls.gelu(h), 2), m:input("y", {1}, ls.integers(0, 2)))
end

ls.case("one sample trains as it does in f64", {
  tags = {"amp", "smallest"},
  matrix = {model = {"scalar", "relu", "classifier"}, precision = precisions.names},
}, function(t, p)
  local job = {model = models[p.model], steps = 3, optimizer = ls.adam{lr = 0.01}}
  t:equivalent(t:train(job, {amp = precisions.amp[p.precision]}), t:train(job, {dtype = "f64"}))
end)
