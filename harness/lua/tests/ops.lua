-- Each call becomes the graph that it stands for. Expected values are worked out by hand.
local ls = require "lockstep"

local function x23(m)
  return m:constant("x", {2, 3}, {1, 2, 3, 4, 5, 6})
end

local function example(name, shape, want, build)
  ls.case("pass: " .. name, function(t)
    local got = t:eval(function(m)
      local y = build(x23(m), m)
      t:equal(y:shape(), shape)
      return y
    end, {dtype = "f64"}):values("out")
    t:equal(#got, #want)
    for i = 1, #want do t:check(math.abs(got[i] - want[i]) < 1e-12, got[i] .. " at " .. i) end
  end)
end

example("numbers on either side", {2}, {-3, -10.5}, function(x)
  local rows = ls.sum(x, 1)
  return 1 + 2 * (15 / rows) - (3 - -rows) + (rows - 6) / 2
end)
example("sum of all", {}, {21}, function(x) return ls.sum(x) end)
example("sum of an axis", {3}, {5, 7, 9}, function(x) return ls.sum(x, 0) end)
example("mean of all, kept", {1, 1}, {3.5}, function(x)
  return ls.mean(x, nil, {keepdim = true})
end)
example("mean of the last axis", {2, 1}, {2, 5}, function(x)
  return ls.mean(x, -1, {keepdim = true})
end)
example("matrix by vector", {2}, {46, 109}, function(x) return ls.matmul(x, ls.sum(x, 0)) end)
example("vector by matrix", {3}, {66, 87, 108}, function(x) return ls.matmul(ls.sum(x, 1), x) end)
example("vector by vector", {}, {261}, function(x) return ls.matmul(ls.sum(x, 1), ls.sum(x, 1)) end)
example("transpose", {3, 2}, {1, 4, 2, 5, 3, 6}, function(x) return ls.transpose(x, -1, 0) end)
example("reshape", {3, 1, 2}, {1, 2, 3, 4, 5, 6}, function(x) return ls.reshape(x, {-1, 1, 2}) end)
example("slice and concat", {2, 3}, {3, 1, 2, 6, 4, 5}, function(x)
  return ls.concat({ls.slice(x, -1, 2, 3), ls.slice(x, 1, 0, 2)}, -1)
end)
example("slice from the end", {2, 1}, {2, 5}, function(x) return ls.slice(x, 1, -2, -1) end)

local function mask(m) return m:constant("mask", {2, 3}, {1, 0, 0, 0, 1, 1}, {dtype = "i64"}) end
example("integers in arithmetic", {2}, {-1, 10}, function(x, m)
  local kept = mask(m)
  return ls.sum(kept * x - (1 - kept), 1)
end)
example("integer weights", {}, {4}, function(x, m) return ls.weighted_mean(x, mask(m)) end)
example("cast", {}, {3.5 + 1 / 64}, function(x) return ls.cast(ls.mean(x) + 0.01, "BFloat16") end)
example("mse", {}, {91 / 6}, function(x) return ls.mse(x, x * 2) end)
example("weighted_mean", {}, {91 / 21}, function(x) return ls.weighted_mean(x, x) end)
example("embedding", {1, 3}, {4, 5, 6}, function(x, m)
  return ls.embedding(x, m:input("ids", {1}, ls.integers(1, 2)))
end)

local spread = math.log(1 + math.exp(1) + math.exp(2))
local function labels(m) return m:constant("labels", {2}, {0, 2}, {dtype = "int64"}) end
example("cross_entropy", {}, {spread - 1}, function(x, m) return ls.cross_entropy(x, labels(m)) end)
example("cross_entropy unreduced", {2}, {spread, spread - 2}, function(x, m)
  return ls.cross_entropy(x, labels(m), {reduction = "none"})
end)

local function first(x) return ls.reshape(ls.slice(ls.slice(x, 0, 0, 1), 1, 0, 1), {}) end
local function of_one(name, want, op)
  example(name, {}, {want}, function(x, m) return first(op(x, m)) end)
end
of_one("softmax", math.exp(-spread), function(x) return ls.softmax(x) end)
of_one("gelu", 0.8413447460685429, function(x) return ls.gelu(x) end)
of_one("gelu's tanh form", 0.8411919906082768, function(x)
  return ls.gelu(x, {approximate = "tanh"})
end)
of_one("silu", 1 / (1 + math.exp(-1)), function(x) return ls.nn.silu(x) end)
of_one("layer_norm", -1 / math.sqrt(2 / 3 + 1e-5), function(x, m)
  return ls.nn.layer_norm(m, "norm", x)
end)
of_one("rms_norm", 1 / math.sqrt(14 / 3 + 1), function(x, m)
  return ls.nn.rms_norm(m, "norm", x, {eps = 1})
end)
of_one("attention", 1 + 3 / (1 + math.exp(-18 / math.sqrt(3))), function(x)
  return ls.nn.scaled_dot_product_attention(x, x, x)
end)

ls.case("pass: each dropout and each step draws a mask of its own", function(t)
  local run = t:eval(function(m)
    local ones = m:constant("ones", {256}, ls.fill(1))
    return ls.dropout(ones, 0.5):as("first") - ls.dropout(ones, 0.5)
  end, {steps = 2})
  t:differs(run:at{step = 1}, run:at{step = 2}, {"value/first", "out"})
end)

ls.case("pass: a custom backward is the gradient", function(t)
  local scaled = ls.custom{
    forward = function(a, factor, b) return a + b, factor end,
    backward = function(dy, factor) return dy * factor, nil, -dy end,
  }
  local run = t:train{model = function(m)
    return ls.sum(scaled(m:param("a", {2}, {1, 2}), 5, m:param("b", {2}, {3, 4})))
  end}
  t:equal({run:values("loss"), run:values("grad/a"), run:values("grad/b")},
    {{10}, {5, 5}, {-1, -1}})
end)
