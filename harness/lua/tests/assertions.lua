-- Each assertion, where it holds and where it does not.
local ls = require "lockstep"
local small = require "small"

local job, constant, dot = small.job, small.constant, small.dot
local faster = {optimizer = ls.sgd{lr = 0.2}}
local inf, nan = math.huge, 0 / 0

ls.case("pass: every assertion can hold", function(t)
  local a, b = t:train(job), t:train(job, faster)
  t:identical(a, t:train(job))
  t:identical(a:at{step = 1}, b:at{step = 1}, {"loss", "grad/*"})
  t:identical(a:at{step = 1}, t:train(job, {steps = 1}))
  t:differs(a, b)
  t:differs(a:at{step = 1}, a:at{step = 2}, "loss")
  t:equivalent(a, t:train(job, {parallel = {dp = 2}}))
  t:close(t:eval(constant{1, inf, 0}), t:eval(constant{1.25, inf, 0.5}), {rtol = 0.1, atol = 0.5})
  t:equal({1, {nan, "a"}}, {1.0, {nan, "a"}})
  t:check(true)
  t:raises("boom", function() error("boom") end)
  t:raises("weight/first.fc.weight", function() t:identical(a, b) end)
end)

ls.case("fail: weight/first.fc.weight is not identical", function(t)
  t:identical(t:train(job), t:train(job, faster), {"loss", "weight/first.fc.weight"}) -- here
end)

ls.case("fail: out is not identical", function(t)
  t:identical(t:eval(constant{1, 0.0}), t:eval(constant{1, -0.0})) -- here
end)

ls.case("fail: different numbers of steps, 2 and 1", function(t)
  t:differs(t:train(job), t:train(job, {steps = 1})) -- here
end)

ls.case("fail: out is f32[1] in the first run, but f32[2]", function(t)
  t:differs(t:eval(constant{1}), t:eval(constant{1, 2})) -- here
end)

ls.case("fail: the first run has no state/first.fc.bias/velocity", function(t)
  local a, b = t:train(job), t:train(job, {optimizer = ls.momentum()})
  t:differs(a, b, {"state/first.fc.bias/*"}) -- here
end)

ls.case("fail: the second run has no scale", function(t)
  t:identical(t:train(job, {amp = {loss_scale = 8}}), t:train(job), {"scale"}) -- here
end)

ls.case("fail: no bit differs: the runs are identical", function(t)
  t:differs(t:train(job), t:train(job)) -- here
end)

ls.case('fail: no bit differs under "loss"', function(t)
  local a, b = t:train(job):at{step = 1}, t:train(job, faster):at{step = 1}
  t:differs(a, b, {"weight/*", "loss"}) -- here
end)

ls.case("fail: out is not close", {
  matrix = {pair = {{1, 1.2}, {nan, nan}, {1, inf}, {inf, 1}, {inf, -inf}}},
}, function(t, p)
  local a, b = t:eval(constant{1, p.pair[1]}), t:eval(constant{1, p.pair[2]})
  t:close(a, b, {rtol = 0.1, atol = 0.01}) -- here
end)

ls.case("pass: rtol is relative to the second run", function(t)
  local one, two = t:eval(constant{1}), t:eval(constant{2})
  t:close(one, two, {rtol = 0.5})
  t:raises("not close", function() t:close(two, one, {rtol = 0.5}) end)
end)

ls.case("fail: weight/", function(t)
  t:equivalent(t:train(job), t:train(job, faster)) -- here
end)

ls.case("fail: the jobs differ in weight/", function(t)
  local with_velocity = t:train(job, {optimizer = ls.momentum{lr = 0.1}})
  t:equivalent(t:train(job), with_velocity) -- here
end)

ls.case("pass: momentum that keeps nothing is plain descent", function(t)
  t:equivalent(t:train(job), t:train(job, {optimizer = ls.momentum{lr = 0.1, momentum = 0}}))
end)

ls.case("fail: at [2], got 2, want 3", function(t)
  t:equal({1, 2}, {1, 3}) -- here
end)

ls.case("fail: at [2], got 2, want nil", function(t)
  t:equal({1, 2}, {1}) -- here
end)

ls.case("fail: too\\x00small", function(t)
  return t:check(nil, "too\0small") -- here
end)

ls.case("fail: nothing was raised", function(t)
  t:raises("boom", function() end) -- here
end)

ls.case('fail: want an error with "assertions"', function(t)
  t:raises("assertions", function() error("the file's name must not count") end) -- here
end)

ls.case("fail: asserts nothing", function(t) -- here
  t:train(job)
end)

ls.case('fail: the glob "grads/*" matches nothing', function(t)
  t:identical(t:train(job), t:train(job), {"loss", "grads/*"}) -- here
end)

ls.case('fail: the glob "weight/*" covers nothing finite and non-zero', {
  matrix = {assertion = {"identical", "equivalent"}},
}, function(t, p)
  local zero_weights = {model = function(m) return dot({1, 2}, {0, 0})(m) + 1 end}
  t[p.assertion](t, t:train(zero_weights), t:train(zero_weights)) -- here
end)

ls.case("fail: covers nothing finite;", {allow = {"zero"}}, function(t)
  local function model(m)
    m:constant("big", {1}, {inf}):as("big")
    return constant{1}(m)
  end
  t:close(t:eval(model), t:eval(model), {}, {"out", "value/big"}) -- here
end)

ls.case("fail: zero", {allow = {"nonfinite", "unused"}}, function(t)
  t:train{model = dot{0, 0}} -- here
end)

ls.case("fail: finite", {allow = {"zero", "unused"}}, function(t)
  t:train{model = dot{inf, 1}} -- here
end)

ls.case("fail: recompute", {allow = {"zero", "nonfinite"}}, function(t)
  t:train(job, {recompute = {segments = 1}}) -- here
end)

ls.case("pass: each rule can be waived", {allow = {"zero", "nonfinite", "unused"}}, function(t)
  t:identical(t:train{model = dot{0, 0}}, t:train{model = dot{0, 0}})
  t:identical(t:train{model = dot{inf}}, t:train{model = dot{inf}})
  t:identical(t:train(job, {recompute = {segments = 1}}), t:train(job))
end)

ls.case('fail: the glob "scale" matches nothing in an f64 step', function(t)
  local a, b = t:train(job, {amp = {loss_scale = 2}}), t:train(job, {amp = {loss_scale = 4}})
  t:equivalent(a, b, {"loss", "scale"}) -- here
end)

ls.case("fail: local_grad/w is not identical", function(t)
  local function with_rows(rows)
    local function model(m) return ls.sum(m:param("w", {1}, {1}) * m:input("x", {2}, rows)) end
    return t:train{model = model, parallel = {dp = 2}}
  end
  t:identical(with_rows{1, 2}, with_rows{1, 3}, "local_grad/*") -- here
end)

ls.case("mistake: holds a run against itself", {
  matrix = {assertion = {"identical", "equivalent", "close"}, place = {{}, {rank = 0}}},
}, function(t, p)
  local run, tolerance = t:train(job), p.assertion == "close" and {} or nil
  t[p.assertion](t, run, run:at(p.place), tolerance) -- here
end)

ls.case("mistake: t:equivalent holds a run against itself", function(t)
  local run = t:train(job, {parallel = {dp = 2}})
  t:identical(run:at{rank = 0}, run:at{rank = 1}, "weight/*")
  t:equivalent(run:at{rank = 0}, run:at{rank = 1}) -- here
end)

ls.case("mistake: holds a table against itself", function(t)
  local values = t:train(job):values("loss")
  t:equal(values, values) -- here
end)

ls.case("mistake: which Lua always takes for true", {
  matrix = {condition = {0, 0.0, function() return false end}},
}, function(t, p)
  t:check(p.condition) -- here
end)

ls.case("mistake: to compare two values, use t:equal", {
  matrix = {pair = {{true, false}, {3, 2}, {{1}, {2}}}},
}, function(t, p)
  t:check(table.unpack(p.pair)) -- here
end)

ls.case("pass: a condition may be whatever could have been nil", function(t)
  t:check(("text"):find("x"), "it is found")
  t:check(("text"):find("ex"))
  t:check(("text"):match("x."))
  t:check(({{}})[1])
  t:check(1 < 2, 1)
end)

ls.case("pass: a mistake may be caught and then asserted on", function(t)
  t:check(not pcall(t.train, t, job, {step = 1}))
end)

ls.case('mistake: has no key "step"', function(t)
  t:check(true)
  pcall(function() t:identical(t:train(job), t:train(job, {step = 1})) end) -- here
end)

ls.case("mistake: every message contains this text", {matrix = {text = {"", " "}}}, function(t, p)
  t:raises(p.text, error) -- here
end)

ls.case("fail: want an error with", {matrix = {slip = {
  function(t) t:train(job, {acumulate = 3}) end,
  function(t) t:train(job, {recompute = {block = {"accumulate"}}}) end,
  function(_, accumulate) return accumulate.count end,
}, text = {"accumulate", "recompute"}}}, function(t, p)
  t:raises(p.text, function() p.slip(t) end) -- here
end)

ls.case("pass: an unknown word can be the error that is meant", function(t)
  for _, text in ipairs{"acumulate", "has no key", 'did you mean "accumulate"'} do
    t:raises(text, function() t:train(job, {acumulate = 3}) end)
  end
end)

ls.case('mistake: has no "chek"', {matrix = {catch = {pcall, function(fn)
  coroutine.resume(coroutine.create(fn))
end}}}, function(t, p)
  p.catch(function() t:chek(false) end) -- here
  t:check(true)
end)

ls.case("fail: the jobs differ in weight/first", {tags = {"slow"}}, function(t)
  local function with_rates(lr) return t:train(job, {steps = 3, optimizer = ls.sgd{lr = lr}}) end
  t:equivalent(with_rates{0.1, 0.2, 0.1}, with_rates{0.1, 0.3, 0.1}, "weight/first*") -- here
end)

ls.case("fail: the jobs differ in grad/small", function(t)
  local function with_factor(factor)
    return t:train{model = function(m)
      return dot{1, 2}(m) + ls.sum(m:param("small", {1}, {1})) * factor
    end}
  end
  t:equivalent(with_factor(1e-14), with_factor(-1e-14)) -- here
end)
