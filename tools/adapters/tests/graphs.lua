-- Graphs that the adapters must take apart with care. The judges check every run.
local ls = require "lockstep"

local any = ls.normal(0, 1)

local function linear(m, name, x)
  return m:block(name, function() return ls.tanh(ls.matmul(x, m:param("w", {4, 4}, any))) end)
end

local function input(m)
  return m:input("x", {4, 4}, any)
end

local product = ls.custom{
  forward = function(a, b) return a * b, a, b end,
  backward = function(dy, a, b) return dy * b, dy * a end,
}
local straight_through = ls.custom{
  forward = function(x) return x end,
  backward = function(dy) return dy end,
}
local first_only = ls.custom{
  forward = function(a, b) return a + b end,
  backward = function(dy) return dy * 2, nil end,
}

local models = {
  unused_parameter = function(m)
    m:param("idle", {3}, any)
    return ls.mean(linear(m, "a", input(m)))
  end,
  scalar_parameter = function(m)
    return ls.mean(linear(m, "a", input(m)) * m:param("gain", {}, any))
  end,
  traced_summand = function(m)
    return ls.mean(linear(m, "a", input(m)):as("rows")):as("mean") * 2
  end,
  penalty = function(m)
    local w = m:param("w", {4, 4}, any)
    return ls.mean(m:block("a", ls.tanh, ls.matmul(input(m), w))) + ls.sum(w * w) * 0.01
  end,
  custom_twice = function(m)
    local h = linear(m, "b", input(m))
    return ls.mean(m:block("a", function() return product(product(h, h), straight_through(h)) end))
  end,
  custom_without_gradient = function(m)
    local x = input(m)
    return ls.mean(first_only(linear(m, "a", x), linear(m, "b", x)))
  end,
  two_outputs = function(m)
    local a, b = m:block("a", function()
      local h = linear(m, "inner", input(m))
      return ls.exp(h), ls.sigmoid(m:input("z", {4, 4}, any))
    end)
    return ls.mean(a * b)
  end,
}

local plans = {
  recompute = {recompute = {blocks = {"a"}}},
  parts = {parallel = {dp = 2, sync = "buckets"}, accumulate = 2},
}

ls.case("trains", {matrix = {plan = {"recompute", "parts"}, model = {
  "unused_parameter", "scalar_parameter", "traced_summand", "penalty", "custom_twice",
  "custom_without_gradient", "two_outputs",
}}}, function(t, p)
  local job = {model = models[p.model], steps = 2, optimizer = ls.momentum{lr = 0.1}}
  t:equal(t:train(job, plans[p.plan]):values("updates"), {2})
end)

ls.case("evaluates", {
  matrix = {plan = {false, {dp = 2}, {dp = 2, sync = "manual"}}},
}, function(t, p)
  local run = t:eval(function(m) return linear(m, "a", input(m)) end, {parallel = p.plan})
  t:equal(#run:values("out"), 16)
end)

ls.case("evaluates without parameters", function(t)
  local run = t:eval(function(m) return ls.dropout(m:input("x", {2}, ls.fill(3)), 1) + 1 end)
  t:equal(run:values("out"), {1, 1})
end)

-- Were each rank's summand clipped apart, elements that nearly cancel would be far off.
ls.case("clips the sum of the ranks' gradients", function(t)
  local function model(m)
    local w = m:param("w", {32, 32}, ls.xavier())
    return ls.mean(ls.tanh(ls.matmul(m:input("x", {8, 32}, any), w)))
  end
  local run = t:train{model = model, parallel = {dp = 2}, clip = {global_norm = 1e-3}}
  t:check(run:values("clipped_grad/w")[1] ~= run:values("grad/w")[1], "the clip did not bind")
end)

-- Equal rows make the roundings of a 16-bit log-softmax add up, and the terms nearly cancel.
ls.case("takes the cross entropy of many equal rows in bf16", function(t)
  local function model(m)
    local logits = m:input("x", {3000, 3}, ls.fill(0)) + m:param("b", {3}, {0.01, 0.06, -0.04})
    local labels = m:input("labels", {3000}, ls.integers(0, 3))
    local losses = ls.cross_entropy(logits, labels, {reduction = "none"})
    return ls.weighted_mean(losses, m:input("weights", {3000}, ls.uniform(0.1, 1)))
  end
  t:check(t:train{model = model, dtype = "bf16"}:norm("grad/b") > 0, "there is a gradient")
end)

-- FSDP2 sums the ranks' gradients before it divides, so the sum overflows where the mean does not.
ls.case("averages gradients near the largest number", {allow = {"nonfinite", "zero"}}, function(t)
  local function model(m)
    local w = m:param("w", {3, 1}, ls.fill(1e-30))
    return ls.mean(ls.matmul(m:input("x", {3, 3}, ls.fill(1.5e38)), w))
  end
  local run = t:train{model = model, parallel = {dp = 3, zero = 2}, optimizer = ls.sgd{lr = 1e-30}}
  t:check(run:values("grad/w")[1] > 1e38, "the gradient is large")
end)
