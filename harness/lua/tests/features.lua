-- A feature that a job asks for and never exercises.
local ls = require "lockstep"
local small = require "small"

local job = small.job
local idle_clip = {clip = {global_norm = 1e6}}

local function unused_weight(m)
  m:param("spare", {1}, {1})
  return small.two_blocks(m)
end

local function with_block(m) return m:block("only", small.dot{1, 2}, m) end

for complaint, overrides in pairs{
  ["no gradient reached its limit"] = idle_clip,
  ["a clip"] = {clip = {tensor_norm = 1e6}, parallel = {dp = 2, zero = 2}},
  ["no weight changed"] = {optimizer = ls.sgd{lr = 0}},
  ["the learning rate never changed"] = {optimizer = ls.sgd{lr = {0.1, 0.1, 0.2}}},
  ["that parameter has no gradient"] = {model = unused_weight, amp = {loss_scale = 8},
    overflow = {step = 1, param = "spare"}},
  ["no optimizer to split"] = {optimizer = false, parallel = {dp = 2, zero = 1}},
  ["no such ranks"] = {parallel = {sync = "buckets"}},
  ["no activation was split"] = {model = require "models.mlp"(),
    parallel = {tp = 2, sequence = true}},
  ["they name none of its ops"] = {amp = {black = {"softmax"}}},
  ["has no dropout"] = {model = with_block, recompute = {blocks = {"only"}, preserve_rng = false}},
} do
  ls.case("fail: " .. complaint, function(t)
    t:train(job, overrides) -- here
    t:check(true)
  end)

  ls.case("pass: waived, " .. complaint, {allow = {"unused"}}, function(t)
    t:train(job, overrides)
    t:check(true)
  end)
end

ls.case("pass: another run reaches the limit", {matrix = {first = {1e6, 1e-3}}}, function(t, p)
  for _, limit in ipairs{p.first, 1e3 / p.first} do t:train(job, {clip = {global_norm = limit}}) end
  t:check(true)
end)

ls.case("pass: the claim is that an idle clip changes nothing", function(t)
  t:identical(t:train(job, idle_clip), t:train(job))
end)

ls.case("pass: a case that shows a difference is only warned", function(t)
  local run = t:train(job, idle_clip)
  t:differs(run:at{step = 1}, run:at{step = 2})
end)

ls.case("pass: the norm shows whether a clip binds", function(t)
  local run = t:train{model = small.dot{3, 4}, clip = {global_norm = 2.5}}
  t:equal({run:norm("grad/*"), run:norm("clipped_grad/*")}, {5, 2.5})
  t:raises("matches nothing", function() run:norm("grads/*") end)
end)
