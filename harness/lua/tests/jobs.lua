-- Each option reaches the run, and views and counts read what happened.
local ls = require "lockstep"
local small = require "small"

local job, dot = small.job, small.dot

local function weights(t, options)
  local run, history = t:train({model = dot{1}}, options), {}
  for step = 1, options.steps do history[step] = run:at{step = step}:values("weight/w")[1] end
  return history
end

ls.case("pass: learning rates by list and by function", function(t)
  t:equal(weights(t, {steps = 3, optimizer = ls.sgd{lr = {0.5, 0.125}}}), {0.5, 0.375, 0.25})
  t:equal(weights(t, {steps = 2, optimizer = ls.sgd{lr = function(n) return n / 8 end}}),
    {0.875, 0.625})
end)

ls.case("pass: momentum, decay and the clips", function(t)
  t:equal(weights(t, {steps = 2, optimizer = ls.momentum{lr = 0.25, momentum = 0.5}}),
    {0.75, 0.375})
  t:equal(weights(t, {steps = 1, optimizer = ls.sgd{lr = 0.25, weight_decay = 1}}), {0.5})
  t:equal(weights(t, {steps = 1, optimizer = ls.sgd{lr = 1}, clip = {global_norm = 0.5}}), {0.5})
  t:equal(weights(t, {steps = 1, optimizer = ls.sgd{lr = 1}, clip = {tensor_norm = 0.25}}), {0.75})
  local adamw = ls.adamw{lr = 0.25, betas = {0.5, 0.75}, eps = 1, weight_decay = 1}
  local run = t:train{model = dot{1}, optimizer = adamw}
  t:equal({run:values("state/w/m"), run:values("state/w/v"), run:values("weight/w")},
    {{0.5}, {0.25}, {0.625}})
end)

ls.case("pass: the scaler's options and a forced overflow", function(t)
  local scale = {init = 8, grow = 4, grow_after = 2, shrink = 0.25}
  local function scales(dtype, overflow)
    local amp = {level = "o1", dtype = dtype, loss_scale = scale}
    local run, history = t:train(job, {steps = 3, amp = amp, overflow = overflow}), {}
    for step = 1, 3 do history[step] = run:at{step = step}:values("scale")[1] end
    return history
  end
  t:equal(scales("FP16", {step = 3, param = "first.fc.bias"}), {8, 32, 8})
  t:equal(scales("float16", {{step = 1, rank = 0, param = "first.fc.bias"}}), {2, 2, 8})
  t:equal(scales("bfloat16"), {8, 8, 8})
end)

ls.case("pass: overrides replace whole keys, and false removes one", function(t)
  local mixed = {model = small.two_blocks, amp = {level = "O2", dtype = "bf16"}}
  local function matmuls(overrides, dtype)
    return t:compile(mixed, overrides):count{op = "matmul", dtype = dtype, phase = "forward"}
  end
  t:equal({matmuls({}, "bf16"), matmuls({amp = {}}, "f16"), matmuls({amp = false}, "f32")},
    {2, 2, 2})
  t:equal(mixed.amp, {level = "O2", dtype = "bf16"})
end)

ls.case("pass: counts", function(t)
  local run = t:train(job, {recompute = {segments = 2}})
  t:equal(run:count{op = "tanh", phase = "forward"}, 4)
  t:equal(run:at{step = 2}:count{op = "matmul", phase = "forward", scope = "sec*"}, 1)
  t:equal(run:count{op = "matmul", phase = "recompute", scope = "first"}, 2)
  t:equal(run:count{phase = "recompute", scope = "second"}, 0)
  t:equal(run:count{op = "sgd", multi_precision = false}, 8)
  t:equal(t:compile(job, {amp = {level = "O2"}}):count{multi_precision = true}, 4)
end)

ls.case("pass: a rank's view holds its part", function(t)
  local run = t:train{parallel = {tp = 2}, model = function(m)
    return ls.sum(m:param("w", {2, 2}, {1, 2, 3, 4}, {tp = -1}) * 2)
  end}
  t:equal(run:values("param/w"), {1, 2, 3, 4})
  t:equal(run:at{rank = 1}:at{step = 1}:values("param/w"), {2, 4})
  t:check(run:at{rank = 1}:peak_bytes() > 0)
end)

ls.case("pass: inputs, names and seeds", function(t)
  local function model(m)
    return m:block("outer", m.block, m, "inner", function(extra)
      m:input("fixed", {8}, ls.normal(), {fixed = true}):as("fixed")
      return m:input("fresh", {8}, ls.uniform()) + extra
    end, 1)
  end
  local run = t:eval(model, {steps = 2})
  t:identical(run:at{step = 1}, run:at{step = 2}, {"value/outer.inner.fixed"})
  t:differs(run:at{step = 1}, run:at{step = 2})
  t:differs(run, t:eval(model, {steps = 2, seed = 1}))
end)

ls.case("pass: micro-batches of given sizes", function(t)
  local uneven = t:train(job, {accumulate = {3, 1}})
  t:equal(uneven:at{step = 1}:count{op = "tanh"}, 4)
  t:equivalent(uneven, t:train(job))
end)

ls.case("pass: the bundled MLP trains", function(t)
  local mlp = {model = require "models.mlp"{dropout = 0.1}}
  t:equivalent(t:train(mlp, {parallel = {tp = 2}}), t:train(mlp))
end)

-- A ring adds each stretch of a buffer in another order, so with three or more ranks the copies of
-- a shared gradient agree only if it lies in the same place on each tensor-parallel rank.
ls.case("pass: copies agree when uneven parts go through fused sums", {
  matrix = {sync = {"buckets", "manual"}, bucket_bytes = {100, 1 << 20}},
}, function(t, p)
  local function model(m)
    local x = ls.nn.linear(m, "first", m:input("x", {6, 9}, ls.normal()), 9)
    x = ls.nn.linear(m, "row", ls.nn.linear(m, "column", x, 5, {tp = "column"}), 9, {tp = "row"})
    return ls.mse(ls.nn.linear(m, "last", x, 11), m:input("y", {6, 11}, ls.normal()))
  end
  local run = t:train{model = model,
    parallel = {dp = 3, tp = 2, uneven = true, sync = p.sync, bucket_bytes = p.bucket_bytes}}
  t:identical(run:at{rank = 0}, run:at{rank = 1}, {"grad/first.*", "grad/last.*"})
end)
