-- Catches a bias that every rank adds, a missing reduction in the backward pass, and a loss that
-- looks at one shard of the vocabulary alone.
local ls = require "lockstep"
local gpt = require "models.gpt"

local tags = {"parallel"}

-- A whole layer, then one split by columns and one by rows, with a bias that is not zero.
local function stack(m)
  local h = ls.tanh(ls.nn.linear(m, "whole", m:input("x", {4, 6}, ls.normal(0, 1)), 6))
  h = ls.gelu(ls.nn.linear(m, "columns", h, 10, {tp = "column"}))
  h = ls.nn.linear(m, "rows", h, 6, {tp = "row", bias = false})
  local out = (h + m:param("bias", {6}, ls.uniform(0.5, 1))):as("out")
  return ls.mse(out, m:input("y", {4, 6}, ls.normal(0, 1)))
end

ls.case("column and row splits match one card", {
  tags = tags, matrix = {plan = {{tp = 2}, {tp = 3, uneven = true}, {dp = 2, tp = 2}}},
}, function(t, p)
  local job = {model = stack, steps = 2, optimizer = ls.sgd{lr = 0.1}}
  t:equivalent(t:train(job, {parallel = p.plan}), t:train(job),
    {"value/out", "loss", "grad/*", "weight/*"})
end)

ls.case("a split vocabulary matches one card", {
  tags = tags, matrix = {plan = {{tp = 2}, {tp = 4, uneven = true}}},
}, function(t, p)
  local job = {model = gpt{layers = 1, heads = 4, vocabulary = p.plan.uneven and 30 or 32}}
  t:equivalent(t:train(job, {parallel = p.plan}), t:train(job))
end)

ls.case("label smoothing averages over the whole vocabulary", {tags = tags}, function(t)
  local function model(m)
    local x, labels = m:input("x", {4, 6}, ls.normal(0, 1)), m:input("y", {4}, ls.integers(0, 8))
    local logits = ls.nn.linear(m, "head", x, 8, {tp = "column"})
    local picked = ls.cross_entropy(logits, labels, {reduction = "none"})
    local uniform = ls.log(ls.sum(ls.exp(logits), -1)) - ls.mean(logits, -1)
    return ls.mean(0.9 * picked + 0.1 * uniform)
  end
  t:equivalent(t:train{model = model, parallel = {tp = 2}}, t:train{model = model})
end)
