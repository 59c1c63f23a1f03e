-- Run with spoil.lua planted: the envelope rejects each spoilt job, and passes the others.
local ls = require "lockstep"
local nn = ls.nn

local function weighted(m, name, x)
  return ls.matmul(x, m:param(name, {x:size(-1), x:size(-1)}, ls.xavier()))
end

local function against_noise(m, x) return ls.mse(x, m:input("y", x:shape(), ls.normal())) end

local function behind_a_factor(name, factor)
  return function(m)
    local x = m:input("x", {8, 8}, ls.normal())
    return against_noise(m, weighted(m, "large", x + weighted(m, name, x) * factor * factor))
  end
end

ls.case("a small gradient is judged by itself", {
  matrix = {amp = {false, {dtype = "bf16"}}, name = {"times -1", "times 0", "times 1.2"}},
}, function(t, p)
  t:train{model = behind_a_factor("right", 1e-10), amp = p.amp}
  t:raises("envelope: raw_grad/" .. p.name, function()
    t:train{model = behind_a_factor(p.name, 1e-10), amp = p.amp}
  end)
end)

ls.case("one that underflows is inconclusive, until a loss scale saves it", function(t)
  local job = {model = behind_a_factor("times 0", 3e-4), amp = {dtype = "f16"}}
  t:raises("raw_grad/times 0 is too small for its types", function() t:train(job) end)
  t:raises("envelope: raw_grad/times 0", function()
    t:train(job, {amp = {dtype = "f16", loss_scale = 32768}})
  end)
end)

-- Its keys are all nearly the same, so the gradients of q and k cancel.
ls.case("one that cancels is neither inconclusive nor narrowed", {
  matrix = {dtype = {"f16", "bf16"}, spread = {1e-2, 1e-4}, seed = {1, 2, 3}},
}, function(t, p)
  t:train{amp = {dtype = p.dtype}, accumulate = 2, seed = p.seed, model = function(m)
    local x = m:input("x", {2, 4, 16}, ls.normal(2, p.spread))
    local q, k = nn.linear(m, "q", x, 16), nn.linear(m, "k", x, 16)
    return against_noise(m, nn.scaled_dot_product_attention(q, k, weighted(m, "v", x)))
  end}
  t:check(true)
end)

local LOWEST = -3.4028234663852886e38

ls.case("a mask of the lowest float is no excuse for a NaN", {matrix = {
  amp = {false, {dtype = "bf16"}}, computed = {false, true}, second_row = {0, 1},
}}, function(t, p)
  local function masked(name)
    return function(m)
      local hidden = {0, 1, p.second_row, 1}
      local mask = p.computed and m:constant("hidden", {2, 2}, hidden) * LOWEST
        or m:constant("mask", {2, 2}, {0, LOWEST, p.second_row * LOWEST, LOWEST})
      local x = m:input("x", {3, 2, 4}, ls.normal())
      return against_noise(m, nn.scaled_dot_product_attention(x, x, weighted(m, name, x), mask))
    end
  end
  t:train{model = masked("right"), amp = p.amp}
  t:raises("is not finite", function() t:train{model = masked("times nan"), amp = p.amp} end)
end)

ls.case("an overflow excuses only the gradients that it can reach", function(t)
  local function model(m)
    local x = m:input("x", {4, 4}, ls.normal())
    return against_noise(m, weighted(m, "times nan", x))
      + ls.sum(m:param("huge", {1}, {1e-30}) * m:constant("c", {1}, {1e19}) * 2e19)
  end
  t:raises("raw_grad/times nan is not finite", function() t:train{model = model} end)
end)

ls.case("partial sums may overflow where their total does not", {
  allow = {"nonfinite"}, matrix = {dtype = {"f32", "bf16"}},
}, function(t, p)
  local signs = {}
  for i = 1, 64 do signs[i] = i <= 32 and 1 or -1 end
  t:eval(function(m)
    return ls.tanh(ls.matmul(m:input("x", {2, 64}, ls.fill(1e38)), m:param("w", {64, 1}, signs)))
  end, {dtype = p.dtype})
  t:check(true)
end)

ls.case("a result within its noise of zero may be zero", {allow = {"nonfinite"}}, function(t)
  t:eval(function(m) return 1 / ls.gelu(m:input("x", {4}, ls.uniform(-9, -8))) end)
  t:check(true)
end)

-- Split classes go through a log-sum-exp, whose rounding grows with the logits.
ls.case("the twin allows for the rounding of the plan", function(t)
  t:train{dtype = "f64", parallel = {tp = 2}, model = function(m)
    local x = m:input("x", {16, 4}, ls.normal(0, 1e4), {grad = true})
    local logits = ls.matmul(x, m:param("w", {4, 6}, ls.fill(1), {tp = 1}))
    return ls.cross_entropy(logits, m:input("labels", {16}, ls.integers(0, 6)))
  end}
  t:check(true)
end)

ls.case("like terms drift, and lost terms may be scaled up", {allow = {"zero"}}, function(t)
  t:train{model = function(m)
    local ids = m:input("ids", {900}, ls.integers(0, 1))
    return ls.mean(ls.embedding(m:param("table", {1, 8}, ls.uniform(0.5, 1)), ids))
  end}
  t:eval(function(m)
    local x, w = m:input("x", {2, 500}, ls.fill(3e-23)), m:param("w", {500, 3}, ls.fill(3e-23))
    return ls.matmul(x, w) * 1e30
  end)
  t:check(true)
end)

-- A token's scores lie within 1e-3 of each other: a tie in bf16, but not in f32.
local function routed(block)
  return function(m)
    local x = m:input("x", {16, 4}, ls.normal())
    local scores = m:input("scores", {16, 4}, ls.uniform(1, 1.001)) * m:constant("one", {}, {1})
    return against_noise(m, m:block(block, nn.route, x, scores, 2, function(tokens)
      return ls.matmul(tokens, m:param("w", {4, 4, 4}, ls.normal()))
    end))
  end
end

ls.case("a token may go to other experts only if rounding explains it", function(t)
  t:train{model = routed("right")}
  t:train{model = routed("right"), amp = {dtype = "bf16", white = {"mul"}}}
  t:raises("more than rounding explains", function() t:train{model = routed("coarse")} end)
  t:raises("a row's top 2 has 3 elements", function() t:train{model = routed("greedy")} end)
end)
