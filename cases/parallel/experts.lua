-- Catches tokens that reach the wrong expert, gradients of experts or of the router that are summed
-- too often or not at all, and a norm that leaves the experts out.
local ls = require "lockstep"
local moe = require "models.moe"

local tags = {"parallel", "experts"}

-- One layer of four linear experts.
local function layer(m)
  local x = m:input("x", {8, 2, 4}, ls.normal(0, 1))
  local scores = ls.softmax(ls.nn.linear(m, "router", x, 4))
  local y = m:block("experts", ls.nn.route, x, scores, 2, function(routed)
    local weight = m:param("weight", {4, 4, 6}, ls.normal(0, 1), {experts = true, tp = 2})
    return ls.matmul(routed, weight)
  end)
  return ls.mse(y, m:input("y", {8, 2, 6}, ls.normal(0, 1)))
end

ls.case("each token gets the sum of its own experts", {tags = tags, matrix = {ep = {1, 3}}},
  function(t, p)
    local function model(m)
      local x = m:input("x", {3, 1}, {1, 2, 4})
      local scores = m:input("scores", {3, 3}, {3, 1, 2, 1, 5, 5, 2, 2, 2}) -- the first wins a tie
      local factors = m:param("factors", {3, 1, 1}, {1, 10, 100}, {experts = true})
      return ls.nn.route(x, scores, 2, function(routed) return routed * factors end)
    end
    t:equal(t:eval(model, {parallel = {ep = p.ep}}):values("out"),
      {1 * (3 + 200), 2 * (50 + 500), 4 * (2 + 20)})
  end)

ls.case("split experts train as on one card", {
  tags = tags,
  matrix = {plan = {
    {ep = 2}, {ep = 4}, {ep = 3, uneven = true}, {ep = 2, dp = 2, sync = "buckets"},
    {ep = 2, dp = 2, zero = 3}, {ep = 2, zero = 3}, {ep = 2, tp = 2}, {ep = 2, pp = 2},
  }},
}, function(t, p)
  local job = {model = layer, steps = 2, optimizer = ls.sgd{lr = 0.1}, clip = {global_norm = 0.1}}
  t:equivalent(t:train(job, {parallel = p.plan}), t:train(job))
end)

-- Only the second stage has experts, so the stages split their gradients differently.
ls.case("an overflow in the router or in one expert skips the update everywhere", {
  tags = {"parallel", "experts", "amp"}, matrix = {param = {"router.weight", "experts.weight"}},
}, function(t, p)
  local run = t:train{
    model = layer, steps = 2, optimizer = ls.sgd{lr = 0.1}, parallel = {ep = 2, pp = 2},
    amp = {dtype = "f16", loss_scale = 256}, overflow = {step = 2, rank = 1, param = p.param},
  }
  t:identical(run:at{step = 2}, run:at{step = 1}, {"weight/*"})
end)

ls.case("tokens travel by all-to-all, and experts stay where they are", {tags = tags}, function(t)
  local program = t:compile{model = layer, parallel = {ep = 2}}
  t:equal(program:count{op = "all_to_all", phase = "forward"}, 2)
  t:equal(program:count{op = "all_gather"}, 0)
end)

ls.case("an expert that gets no token has a gradient of zero", {tags = tags}, function(t)
  local job = {model = moe{batch = 4, idle = 3}, optimizer = ls.adamw{lr = 0.01}}
  local run = t:train(job, {parallel = {ep = 4}})
  t:equivalent(run, t:train(job))
  for _, name in ipairs{"gate", "up", "down"} do
    t:equal(run:at{rank = 3}:norm("grad/layer0.moe.experts." .. name), 0)
  end
end)

-- In 16 bits some scores tie, and a recomputed router must break those ties as the first did.
ls.case("a mixture of experts trains in 16 bits, and recomputes exactly", {
  tags = {"parallel", "experts", "amp", "recompute"},
}, function(t)
  local job = {
    model = moe{batch = 4}, steps = 2, optimizer = ls.adamw{lr = 0.01}, accumulate = 2,
    amp = {level = "O2", dtype = "bf16"}, parallel = {ep = 2},
  }
  local run = t:train(job)
  t:identical(run, t:train(job, {recompute = {blocks = {"layer0.moe"}}}))
  t:equivalent(run, t:train(job, {amp = false, accumulate = false, parallel = false}))
end)
