-- Correct jobs at the ends of the number range. No judge may object to them.
local ls = require "lockstep"
local small = require "small"

local waived = {"nonfinite", "zero"}

ls.case("pass: a NaN reaches a ReLU", {allow = waived}, function(t)
  local run = t:train{model = function(m)
    return ls.sum(ls.relu(m:param("w", {2}, {0 / 0, 1})))
  end}
  t:equal(run:values("grad/w"), {0, 1})
end)

ls.case("pass: a sum overflows inside a mean that would fit", {allow = waived}, function(t)
  local run = t:train{model = function(m)
    return ls.mse(m:param("w", {16}, ls.fill(2 ^ 62)), m:constant("zero", {16}, ls.fill(0)))
  end}
  t:equal(run:values("loss"), {math.huge})
end)

ls.case("pass: an overflowing variance is inconclusive", {allow = waived}, function(t)
  local run = t:eval(function(m)
    return ls.nn.layer_norm(m, "norm", m:input("x", {1, 2}, {2 ^ 100, -2 ^ 100}))
  end)
  t:equal(run:values("out"), {0, 0})
end)

ls.case("pass: Adam's second moment leaves its range", {
  allow = waived, matrix = {gradient = {2 ^ 100, 2 ^ -100}},
}, function(t, p)
  local run = t:train{model = small.dot{p.gradient}, optimizer = ls.adam{eps = 0}}
  t:equal(run:values("state/w/v"), {p.gradient > 1 and math.huge or 0})
end)

ls.case("pass: two forms of a loss that cancels are equivalent", {allow = waived}, function(t)
  local function centred_by(mean)
    return t:train{model = function(m)
      local w = m:param("w", {7}, ls.normal(1, 1))
      return ls.sum(w - mean(w))
    end}
  end
  t:equivalent(centred_by(ls.mean), centred_by(function(w) return ls.sum(w) * 0.1 / 0.7 end))
end)

ls.case("pass: such an overflow leaves a number behind", {allow = waived}, function(t)
  local run = t:eval(function(m)
    return ls.nn.rms_norm(m, "norm", m:input("x", {1, 16}, ls.fill(2 ^ 62)))
  end)
  t:equal(run:values("out")[1], 0)
end)

ls.case("pass: only the run's ReLU meets a NaN", {allow = waived}, function(t)
  local run = t:train{dtype = "f16", model = function(m)
    local huge = ls.exp(m:input("x", {1}, {20}))
    return ls.sum(ls.relu(huge - huge + m:param("w", {1}, {1})))
  end}
  t:equal(run:values("grad/w"), {0})
end)
