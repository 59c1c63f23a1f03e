-- After Paddle's data_parallel_pylayer. Catches a custom gradient that is dropped, a no_sync that
-- does nothing, and a manual all-reduce that sums where it should average.
local ls = require "lockstep"
local precisions = require "models.precisions"
local upstream = require "models.paddle.custom_backward"

local custom, built_in = upstream.custom, upstream.built_in
local tags = {"paddle", "parallel", "custom"}

ls.case("a manual all-reduce matches the automatic one", {tags = tags}, function(t)
  local a, b = t:train(custom, {steps = 10}), t:train(built_in, {steps = 10})
  for _, run in ipairs{a, b} do
    t:close(run:at{rank = 0}, run:at{rank = 1}, {rtol = 1e-7}, {"grad/w", "grad/linear.*"})
  end
  for rank = 0, 1 do
    t:close(a:at{rank = rank}, b:at{rank = rank}, {rtol = 1e-6}, {"grad/w"})
  end
end)

ls.case("under no_sync the ranks differ until the manual all-reduce", {tags = tags}, function(t)
  local run = t:train(custom)
  t:differs(run:at{rank = 0}, run:at{rank = 1}, {"local_grad/w", "local_grad/linear.weight"})
  t:identical(run:at{rank = 0}, run:at{rank = 1}, {"grad/w", "grad/linear.*"})
end)

-- The custom gradient reaches only x, whose gradient upstream never looks at.
ls.case("a custom tanh on two ranks matches the built-in one on one card", {
  tags = tags, matrix = {precision = precisions.names, sync = {"manual", "buckets"}},
}, function(t, p)
  local job = {steps = 2, optimizer = ls.sgd{lr = 0.1}, amp = precisions.amp[p.precision]}
  local two_ranks = t:train(job, {model = custom.model, parallel = {dp = 2, sync = p.sync}})
  local one_card = t:train(job, {model = built_in.model})
  t:equivalent(two_ranks, one_card, {"loss", "grad/x", "grad/*", "weight/*"})
end)

ls.case("a wrong custom gradient is told from the built-in one", {tags = tags}, function(t)
  local wrong = t:train(custom, {model = upstream.with_derivative(function(y) return 1 - y end)})
  local right = t:train(built_in)
  t:raises("grad/x", function() t:equivalent(wrong, right) end)
end)
