-- After Paddle's test_auto_parallel_amp_pass. Catches an AMP pass that is skipped or ignores its
-- lists, and a tensor-parallel GPT whose gradients are wrong although its loss looks right.
local ls = require "lockstep"
local gpt = require "models.gpt"
local precisions = require "models.precisions"
local upstream = require "models.paddle.gpt_amp"

-- Upstream's assertion passes even with no update at all, so one card is compared too.
local function check_upstream_job(t, job)
  local mixed, full = t:train(job), t:train(job, {amp = false})
  for rank = 0, 1 do
    t:close(full:at{rank = rank}, mixed:at{rank = rank}, {rtol = 1e-5, atol = 1e-8}, {"loss"})
  end
  t:differs(mixed, full, {"grad/*"})
  t:equivalent(mixed, t:train(job, {parallel = false}))
end

local tags = {"paddle", "parallel", "amp"}

-- Upstream's clip is kept as it is, whether or not a gradient reaches it.
ls.case("a sharded GPT in f16 follows f32, at upstream's size", {
  tags = {"paddle", "parallel", "amp", "slow"}, timeout = 3600, allow = {"unused"},
}, function(t)
  check_upstream_job(t, upstream.job(8, 512, 1024, 10))
end)

-- Rounding averages out over the tokens. With 128, upstream's rtol is 7 standard deviations of the
-- losses' difference (400 seeds on cpu); with half as many it would be 5.
ls.case("a sharded GPT in f16 follows f32", {tags = tags}, function(t)
  local job = upstream.job(4, 32, 32, 2)
  job.clip = {tensor_norm = 0.01} -- no gradient reaches upstream's limit
  check_upstream_job(t, job)
end)

ls.case("the custom lists decide which ops run in f16", {tags = tags}, function(t)
  local job = {model = gpt(), parallel = {tp = 2}, amp = upstream.amp}
  local listed = t:train(job)
  local default = t:train(job, {amp = {promote = "activations", loss_scale = 1024}})
  local function count(run, op, dtype)
    return run:count{op = op, dtype = dtype, phase = "forward"}
  end
  for op, calls in pairs{softmax = 2, layer_norm = 5, gelu = 2} do
    t:equal({count(listed, op, "f16"), count(listed, op, "f32")}, {calls, 0}, op)
  end
  t:equal({count(default, "softmax", "f16"), count(default, "layer_norm", "f16")}, {0, 0})
  t:equal({count(listed, "cross_entropy", "f16"), count(listed, "cross_entropy", "f32")}, {0, 1})

  -- Cross entropy is in f32 by default too, so this black list names what it can change.
  local wide_head = t:train(job, {amp = {black = {"head"}, loss_scale = 1024}})
  t:equal(default:count{op = "matmul", dtype = "f32", scope = "head"}, 0)
  t:equal(wide_head:count{op = "matmul", dtype = "f32", scope = "head"}, 3)
end)

ls.case("a sharded GPT matches one card", {
  tags = tags,
  matrix = {precision = precisions.names, plan = {{tp = 2}, {dp = 2, sync = "buckets"}}},
}, function(t, p)
  local job = {
    model = gpt{layers = 1}, steps = 2, optimizer = ls.adam{lr = 1e-3},
    amp = precisions.amp[p.precision],
  }
  t:equivalent(t:train(job, {parallel = p.plan}), t:train(job))
end)
