-- Parameter groups and frozen parameters. Catches a group that takes another's rate or decay, and a
-- frozen weight that decays, counts toward the clip's norm, or stops the gradient on its way back.
local ls = require "lockstep"
local llama3 = require "models.llama3"
local mlp = require "models.mlp"

local tags = {"optimizer", "fine_tuning"}

-- Each gradient is 1, so that every weight can be worked out by hand.
local function three_weights(m)
  local function one(name) return m:param(name, {1}, ls.fill(1)) end
  return ls.sum(one("plain") + one("fast") + one("kept"))
end

ls.case("each group has its own rate and decay", {tags = tags}, function(t)
  local run = t:train{model = three_weights, steps = 2, optimizer = ls.sgd{
    lr = 1 / 8, weight_decay = 1,
    groups = {{params = {"fast"}, lr = {1 / 4, 1 / 2}}, {params = {"kept"}, weight_decay = 0}},
  }}:at{step = 2}
  t:equal(run:values("weight/plain"), {3 / 4 - (1 + 3 / 4) / 8})
  t:equal(run:values("weight/fast"), {1 / 2 - (1 + 1 / 2) / 2})
  t:equal(run:values("weight/kept"), {1 - 2 / 8})
end)

local plans = {
  restart = {restart_after = 1},
  zero = {parallel = {dp = 2, zero = 1}},
  tp = {parallel = {tp = 2}},
}

ls.case("groups hold under a restart and a plan", {
  tags = {"optimizer", "fine_tuning", "parallel"}, matrix = {plan = {"restart", "zero", "tp"}},
}, function(t, p)
  local job = {model = mlp(), steps = 2, optimizer = ls.adamw{lr = 0.01, weight_decay = 0.1,
    groups = {
      {params = {"*.bias"}, weight_decay = 0},
      {params = {"layer0.*.weight"}, lr = function(update) return update / 32 end},
    }}}
  t:equivalent(t:train(job, plans[p.plan]), t:train(job))
end)

ls.case("a frozen weight never changes, and gradients pass through it", {
  tags = tags, matrix = {amp = {false, {dtype = "bf16"}}},
}, function(t, p)
  local function model(m)
    local h = ls.tanh(ls.nn.linear(m, "first", m:input("x", {4, 3}, ls.normal(0, 1)), 5))
    return ls.mse(ls.nn.linear(m, "last", h, 2), m:input("y", {4, 2}, ls.normal(0, 1)))
  end
  local job = {model = model, steps = 2, amp = p.amp, optimizer = ls.adamw{weight_decay = 0.1}}
  local run = t:train(job, {frozen = {"last"}})
  t:identical(run:at{step = 2}, run:at{step = 1}, {"weight/last.*", "param/last.*"})
  t:identical(run:at{step = 1}, t:train(job):at{step = 1}, {"grad/first.*", "weight/first.*"})
end)

ls.case("the clip's norm leaves frozen weights out", {tags = tags}, function(t)
  local run = t:train{model = three_weights, frozen = {"fast", "kept"}, clip = {global_norm = 0.5}}
  t:check(math.abs(run:values("clipped_grad/plain")[1] - 0.5) < 1e-5, "the norm is 1")
end)

local lora_plans = {
  tp = {parallel = {tp = 2}, recompute = {blocks = {"layer0"}}},
  dp = {parallel = {dp = 2, sync = "buckets"}, accumulate = 2},
}

ls.case("a LoRA Llama trains like one card", {
  tags = {"optimizer", "fine_tuning", "attention", "parallel", "amp"},
  matrix = {plan = {"tp", "dp"}},
}, function(t, p)
  local job = {
    model = llama3{batch = 4, lora = 2, dora = true, smoothing = 0.1, head_mask = {1, 0.5, 0, 2}},
    steps = 2, amp = {dtype = "bf16"},
    optimizer = ls.adamw{lr = 1e-3, groups = {
      {params = {"*.lora_b"}, lr = 16e-3}, {params = {"*.magnitude"}, weight_decay = 0},
    }},
  }
  t:equivalent(t:train(job, lora_plans[p.plan]), t:train(job))
end)
