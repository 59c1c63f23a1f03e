-- FP8 linear layers. Catches a scale that comes from the wrong step, tensor or rank, and one that
-- recompute, a restart or a split of the batch loses.
local ls = require "lockstep"
local llama3 = require "models.llama3"
local mlp = require "models.mlp"

local tags = {"amp", "fp8"}
local SCALINGS = {"current", "delayed", "block"}
local STEP = {"loss", "grad/*", "weight/*", "fp8/*"}

local function amp(scaling, more)
  local fp8 = {scaling = scaling}
  for key, value in pairs(more or {}) do fp8[key] = value end
  return {dtype = "bf16", fp8 = fp8}
end

local function small_job(scaling, steps)
  return {
    model = mlp{activation = ls.gelu}, steps = steps, optimizer = ls.adamw{lr = 0.05},
    amp = amp(scaling),
  }
end

ls.case("FP8 changes the gradients, by its own rounding alone", {
  tags = tags, matrix = {scaling = SCALINGS},
}, function(t, p)
  -- More than one block along every axis, and the last of them not whole.
  local job = {
    model = mlp{batch = 130, widths = {6, 131, 129}}, steps = 2, optimizer = ls.sgd{lr = 0.1},
  }
  local run = t:train(job, {amp = amp(p.scaling)})
  t:differs(run, t:train(job, {amp = {dtype = "bf16"}}), {"grad/*"})
end)

ls.case("all products of a linear layer are FP8, unless it is excluded", {tags = tags}, function(t)
  local run = t:train{model = mlp(), amp = amp("current", {exclude = {"layer1"}})}
  t:equal(run:count{op = "scaled_matmul", scope = "layer0"}, 2) -- its input has no gradient
  t:equal(run:count{op = "matmul", scope = "layer0"}, 0)
  t:equal(run:count{op = "matmul", scope = "layer1"}, 3)
end)

-- The amax 3.5 makes the scale 128, which lifts 2^-12 into E4M3's range and takes 0.3 to 38.4, and
-- so to 40. In its first step delayed scaling knows nothing, and its scale is 1.
ls.case("a scale is the largest number over the amax", {tags = tags}, function(t)
  local function model(m)
    return ls.matmul(m:input("x", {3, 1}, {3.5, 2 ^ -12, 0.3}), m:param("w", {1, 1}, {1.75}))
  end
  local scaled = {3.5 * 1.75, 2 ^ -12 * 1.75, 40 / 128 * 1.75}
  t:equal(t:eval(model, {amp = amp("current")}):values("out"), scaled)
  local delayed = t:eval(model, {amp = amp("delayed"), steps = 2})
  t:equal(delayed:at{step = 1}:values("out"), {scaled[1], 0, scaled[3]})
  t:equal(delayed:at{step = 2}:values("out"), scaled)
end)

ls.case("recompute uses the scales of the forward pass", {
  tags = {"amp", "fp8", "recompute"}, matrix = {scaling = SCALINGS},
}, function(t, p)
  local job = small_job(p.scaling, 3)
  t:identical(t:train(job, {recompute = {blocks = {{"layer0", "layer1"}}}}), t:train(job), STEP)
end)

ls.case("a restart keeps the history of amaxes", {
  tags = {"amp", "fp8", "resume"}, matrix = {parallel = {{}, {dp = 2, sync = "buckets"}}},
}, function(t, p)
  local job = small_job("delayed", 4)
  job.amp.fp8.history, job.parallel = 2, p.parallel
  t:identical(t:train(job, {restart_after = 2}), t:train(job), {"amax/*", table.unpack(STEP)})
end)

ls.case("a split batch or layer matches one card", {
  tags = {"amp", "fp8", "parallel"},
  matrix = {with = {
    {fp8 = "current", accumulate = 2}, {fp8 = "delayed", accumulate = 2},
    {fp8 = "current", parallel = {dp = 2, sync = "buckets"}},
    {fp8 = "delayed", parallel = {dp = 2, tp = 2}},
    {fp8 = "block", accumulate = 2, parallel = {tp = 2}},
  }},
}, function(t, p)
  local job = small_job(p.with.fp8, 2)
  t:equivalent(t:train(job, {accumulate = p.with.accumulate, parallel = p.with.parallel}),
    t:train(job))
end)

ls.case("a Llama in FP8 matches one card", {
  tags = {"amp", "fp8", "parallel"},
  matrix = {scaling = {"current", "delayed"}, plan = {
    {parallel = {dp = 2, zero = 3}}, {parallel = {dp = 2, pp = 2}, accumulate = 2},
  }},
}, function(t, p)
  local job = {
    model = llama3{batch = 4, layers = 1}, steps = 2, optimizer = ls.adamw{lr = 0.01},
    amp = amp(p.scaling),
  }
  t:equivalent(t:train(job, p.plan), t:train(job))
end)

ls.case("a cast to FP8 rounds to even, and only E4M3 saturates", {tags = tags}, function(t)
  local function through(dtype, numbers)
    return t:eval(function(m)
      return ls.cast(ls.cast(m:input("x", {#numbers}, numbers), dtype), "f32")
    end):values("out")
  end
  t:equal(through("e4m3", {17, 19, 2 ^ -9, 2 ^ -10, 448}), {16, 20, 2 ^ -9, 0, 448})
  t:equal(through("e4m3", {465, -1e6}), {448, -448})
  t:equal(through("e5m2", {18, 22, 2 ^ -16, 2 ^ -17, 480}), {16, 24, 2 ^ -16, 0, 512})
end)
