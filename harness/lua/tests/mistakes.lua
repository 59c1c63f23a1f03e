-- A mistake names its file, line and cause.
local ls = require "lockstep"
local small = require "small"

local job = small.job

local function in_options(message, overrides)
  ls.case("mistake: " .. message, function(t)
    t:train(job, overrides) -- here
  end)
end

in_options('job has no key "step"; did you mean "steps"?', {step = 2})
in_options('job.amp has no key "los_scale"; did you mean "loss_scale"?', {amp = {los_scale = 1}})
in_options('job.amp.level must be "O1" or "O2", not "O3"', {amp = {level = "O3"}})
in_options('job.amp.dtype must be "f16" or "bf16", not "f32"', {amp = {dtype = "float32"}})
in_options('"sofmax" is no op and matches no block; did you mean "softmax"?',
  {amp = {white = {"sofmax"}}})
in_options("job.steps must be an integer from 1 to 100000, not 1.5", {steps = 1.5})
in_options("job.parallel.dp must be an integer from 1 to 8, not 9", {parallel = {dp = 9}})
in_options("job.parallel must be a table with the keys dp,", {parallel = {2, 2}})
in_options("job.optimizer must be an optimizer", {optimizer = {lr = 1}})
in_options("job.clip needs either global_norm or tensor_norm", {clip = {}})
in_options("job.model is missing", {model = false})
in_options('no block "frist"; did you mean "first"?', {recompute = {blocks = {"frist"}}})
in_options("the model has 2 top-level blocks", {recompute = {segments = 3}})
in_options("pp is 3, but the model has 2 top-level blocks", {parallel = {pp = 3}})
in_options("among 2 stages, but has 3 in 2", {parallel = {pp = 2, stages = {2, 1}}})
in_options("job.parallel.schedule needs pp above 1", {parallel = {schedule = "gpipe"}})
in_options('no parameter "first.fc.b"', {overflow = {step = 1, param = "first.fc.b"}})

local function in_model(message, build)
  ls.case("mistake: " .. message, function(t)
    t:eval(function(m) return build(m:input("x", {2, 3}, ls.normal()), m) end)
  end)
end

in_model("matmul", function(x)
  return ls.matmul(x, x) -- here
end)
in_model('ls has no "matmull"; did you mean "matmul"?', function(x)
  return ls.matmull(x, x) -- here
end)
in_model('has no "inptu"; did you mean "input"?', function(_, m)
  return m:inptu("y") -- here
end)
in_model("the scores must be [2, 4], a row for each token, not [4]", function(x, m)
  return ls.nn.route(x, m:param("scores", {4}, ls.normal()), 1, ls.relu) -- here
end)
in_model("`experts` must return [3, 2, any width], not [2, 3]", function(x)
  return ls.nn.route(x, x, 1, function(routed) return ls.sum(routed, 0) end) -- here
end)
in_model("call param with a colon", function(_, m)
  return m.param("w", {1}, ls.xavier()) -- here
end)
in_model("call relu with a dot", function(x)
  return ls:relu(x) -- here
end)
in_model('no "relu"; use ls.relu(x, ...)', function(x)
  return x:relu() -- here
end)
in_model("no 0; use ls.slice", function(x)
  return x[0] -- here
end)
in_model('ids must be i64, not a tensor f32[1]; declare it with', function(x, m)
  return ls.embedding(x, m:input("ids", {1}, {0})) -- here
end)
in_model("-4", function(x)
  return ls.slice(x, 1, -4, 3) -- here
end)
in_model("tensors cannot be compared", function(x)
  return 0 < x -- here
end)
in_model('the right side of + must be a tensor, or a number, not "1"', function(x)
  return x + "1" -- here
end)
in_model("ls.relu takes at most 1 argument, not 2", function(x)
  return ls.relu(x, 0.1) -- here
end)
in_model("the shape [2, 3] has no axis 2", function(x)
  return ls.sum(x, 2) -- here
end)
in_model("cannot make [-1, 4] from [2, 3]", function(x)
  return ls.reshape(x, {-1, 4}) -- here
end)
in_model('the name "x" is used twice', function(_, m)
  return m:param("x", {1}, ls.fill(0)) -- here
end)
in_model("takes 4 numbers, but its list has 3", function(_, m)
  return m:constant("c", {2, 2}, {1, 2, 3}) -- here
end)
in_model("must be a flat list of numbers, but item 1 is {1}", function(_, m)
  return m:constant("c", {1, 1}, {{1}}) -- here
end)
in_model("is i64, but its source does not give integers", function(_, m)
  return m:input("ids", {2}, {0, 0.5}, {dtype = "i64"}) -- here
end)
in_model("elements", function(_, m)
  return m:param("w", {1 << 40, 1 << 40}, ls.xavier()) -- here
end)
in_model("absent.safetensors", function(_, m)
  return m:param("w", {1}, ls.file("absent.safetensors", "w")) -- here
end)
in_model("ls.nn.linear: out must be an integer of at least 1", function(x, m)
  return ls.nn.linear(m, "fc", x, 0) -- here
end)
in_model("nested at most 32 deep", function(_, m)
  local function deeper() return m:block("b", deeper) end -- here
  return deeper()
end)
in_model("there are 2, and it returned 1", function(x)
  return ls.custom{
    forward = function(a, b) return a * b end,
    backward = function(dy) return dy end, -- here
  }(x, x)
end)
in_model("returned tensor f32[] as the gradient of input 1", function(x)
  return ls.custom{
    forward = function(a) return a end,
    backward = function(dy) return ls.sum(dy) end, -- here
  }(x)
end)

ls.case("mistake: the loss must be one floating number", function(t)
  local function model(m) -- here
    return m:param("w", {2}, ls.fill(1))
  end
  t:train{model = model}
end)

ls.case("mistake: the model must return the loss", function(t)
  t:train{model = function() end} -- here
end)

ls.case("mistake: kept from another run", function(t)
  local kept
  local function model(m)
    kept = kept or m:constant("c", {1}, {1})
    return m:param("w", {1}, {1}) * kept -- here
  end
  t:eval(model)
  t:eval(model)
end)

ls.case("mistake: 3", function(t)
  t:train{parallel = {dp = 2}, model = function(m)
    local x = m:input("x", {3}, ls.normal()) -- here
    return ls.mean(x * m:param("w", {}, {1}))
  end}
end)

local function on_run(message, use)
  ls.case("mistake: " .. message, function(t) use(t:train(job), t) end)
end

on_run('no tensor "los"; did you mean "loss"?', function(run)
  run:values("los") -- here
end)
on_run("the job has no amp.loss_scale", function(run)
  run:values("scale") -- here
end)
on_run("t:identical for two runs", function(run, t)
  t:equal(run, run) -- here
end)
on_run("there is no step 3", function(run)
  run:at{step = 3} -- here
end)
on_run("there is no rank 1", function(run)
  run:at{rank = 1} -- here
end)
on_run('no op "matmul_v2"; did you mean "matmul"?', function(run)
  run:count{op = "matmul_v2"} -- here
end)
on_run('no key "type"; did you mean "dtype"?', function(run)
  run:count{type = "f16"} -- here
end)
on_run('the scope "third" matches no block', function(run)
  run:count{scope = "third"} -- here
end)
on_run("t:identical: b must be a run", function(run, t)
  t:identical(run, job) -- here
end)
on_run("globs must be a list of globs", function(run, t)
  t:identical(run, run, {}) -- here
end)
on_run('has no "equals"; did you mean "equal"?', function(_, t)
  t:equals(1, 1) -- here
end)

ls.case('mistake: ls.sgd: settings has no key "betas"', function()
  ls.sgd{betas = {0.9, 0.99}} -- here
end)

ls.case('mistake: no key "plans"; did you mean "plan"?', {matrix = {plan = {1}}}, function(_, p)
  return p.plans -- here
end)

ls.case("mistake: attempt to index a nil value", function()
  return job.amp.level -- here
end)

ls.case("mistake: error: {code=3}", function()
  error{code = 3} -- here
end)

ls.case("mistake: inside a case", function()
  ls.case("inner", print) -- here
end)

local function with_settings(message, given)
  ls.case("mistake: " .. message, function()
    ls.settings(given, {layers = 2, causal = false}) -- here
  end)
end

with_settings('no setting "layer"; did you mean "layers"?', {layer = 4})
with_settings('"layers" must be a number, not "4"', {layers = "4"})

ls.case("pass: settings replace their defaults", function(t)
  local defaults = {kept = 1, set = 2, removed = 3, on = false, off = true}
  t:equal(ls.settings({set = 5, removed = false, on = 0.5, off = false}, defaults),
    {kept = 1, set = 5, removed = 3, on = 0.5, off = false})
end)

ls.case("pass: the bundled models check their settings", {
  matrix = {name = {"gpt", "llama", "mlp"}},
}, function(t, p)
  local make = require("models." .. p.name)
  t:raises('did you mean "batch"?', function() make{bacth = 4} end)
  t:raises("makes a model; call it", function() t:train{model = make} end)
end)
