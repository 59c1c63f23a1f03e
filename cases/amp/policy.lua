-- Catches ops that run in the wrong type: lists that are ignored, promotion by the wrong rule, norm
-- parameters in 16 bits, position tables that autocast rounds, and casts that outlive an update.
local ls = require "lockstep"
local gpt = require "models.gpt"
local mlp = require "models.mlp"
local precisions = require "models.precisions"

local tags = {"amp"}

local function forward(run, op, dtype)
  return run:count{op = op, dtype = dtype, phase = "forward"}
end

ls.case("matmuls run in 16 bits, on this step's weights", {
  tags = tags, matrix = {dtype = {"f16", "bf16"}},
}, function(t, p)
  local job = {model = mlp(), steps = 3, optimizer = ls.sgd{lr = 0.2}}
  local run = t:train(job, {amp = precisions.amp[p.dtype]})
  t:equal(forward(run:at{step = 1}, "matmul", p.dtype), 2)
  t:equivalent(run, t:train(job))
end)

ls.case("custom lists move ops by name and by scope", {tags = tags}, function(t)
  local job = {model = mlp{activation = ls.tanh}}
  local by_name = t:train(job, {amp = {dtype = "bf16", white = {"tanh"}}})
  t:equal(forward(by_name, "tanh", "bf16"), 1)
  local by_scope = t:train(job, {amp = {dtype = "bf16", black = {"layer1"}}})
  t:equal(by_scope:count{op = "matmul", dtype = "bf16", scope = "layer1"}, 0)
  t:equal(forward(by_scope, "matmul", "bf16"), 1)
end)

ls.case("an f32 bias promotes its sum only under the eager rule", {
  tags = tags, matrix = {promote = {true, false, "activations"}},
}, function(t, p)
  local run = t:train{model = mlp(), amp = {dtype = "bf16", promote = p.promote}}
  t:equal(forward(run, "add", p.promote == true and "f32" or "bf16"), 2)
end)

ls.case("O2 leaves norm parameters in f32", {tags = tags}, function(t)
  local run = t:train{
    model = gpt{layers = 1}, steps = 2, optimizer = ls.adam{lr = 1e-3},
    amp = {level = "O2", dtype = "bf16"},
  }:at{step = 2}
  t:equal(run:values("param/norm.weight"), run:values("weight/norm.weight"))
  t:equal(run:count{op = "adam", multi_precision = false}, 6)
  t:equal(run:count{op = "adam", dtype = "f32"}, 6)
end)

-- The word table is read in f32 by the lookup and in 16 bits by the logits.
ls.case("a tied weight gets the gradients of both its uses", {
  tags = tags, matrix = {level = {"O1", "O2"}},
}, function(t, p)
  local job = {model = gpt{layers = 1}}
  t:equivalent(t:train(job, {amp = {level = p.level, dtype = "bf16"}}), t:train(job))
end)

-- Above 256, bf16 no longer tells neighbouring positions apart.
ls.case("rotary angles are the same with and without autocast", {tags = tags}, function(t)
  local function model(m)
    local places = m:constant("places", {4, 1}, {1000, 1001, 1002, 1003})
    local rates = m:constant("rates", {1, 4}, {1, 0.1, 0.01, 0.001})
    local angles = m:block("rotary", ls.matmul, places, rates):as("angles")
    local x = m:input("x", {2, 4, 4}, ls.normal(0, 1))
    return ls.mean(ls.nn.linear(m, "fc", x * ls.tanh(angles - 1000), 4))
  end
  t:identical(t:train{model = model, amp = {dtype = "bf16", black = {"rotary"}}},
    t:train{model = model}, {"value/angles"})
end)
