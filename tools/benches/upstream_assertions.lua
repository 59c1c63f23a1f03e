-- The five Paddle tests' own assertions and nothing more, to measure which planted faults they
-- catch. docs/figures.md has the command, which turns the judges off.
local ls = require "lockstep"
local custom_backward = require "models.paddle.custom_backward"
local gpt_amp = require "models.paddle.gpt_amp"
local master_grad = require "models.paddle.master_grad"
local recompute = require "models.paddle.recompute"
local sharded_amp = require "models.paddle.sharded_amp"

local function case(name, matrix, body)
  ls.case(name, {matrix = matrix, allow = {"nonfinite", "zero", "unused"}}, body)
end

case("custom backward", {}, function(t)
  local a = t:train(custom_backward.custom, {steps = 10})
  local b = t:train(custom_backward.built_in, {steps = 10})
  for rank, run in ipairs{a, b} do
    t:close(run:at{rank = 0}, run:at{rank = 1}, {rtol = 1e-7}, {"grad/w", "grad/linear.*"})
    t:close(a:at{rank = rank - 1}, b:at{rank = rank - 1}, {rtol = 1e-6}, {"grad/w"})
  end
end)

case("recompute", {mode = {"O1", "O1 scaled", "O2 scaled"}}, function(t, p)
  local seen = {"weight/block3.fc0.weight", "grad/block1.fc0.weight"}
  if p.mode == "O1" then seen[3] = "loss" end
  local function run(option) return t:train(recompute.job(p.mode), {recompute = option}) end
  local plain = run(false)
  for _, blocks in ipairs{
    {"block1"}, {"block3"}, {"block1", "block2", "block3"}, {"block1", "block3"},
  } do
    t:identical(run{blocks = blocks}, plain, seen)
  end
  t:identical(run{segments = 1}, plain, seen)
  t:identical(run{segments = 2}, run{blocks = {{"block0", "block1"}}}, seen)
end)

-- A fault acts on what runs, so the counts are taken from a run.
case("master gradients: counts", {on = {false, true}}, function(t, p)
  local run = t:train(master_grad.counted_job(p.on))
  for op, calls in pairs{matmul = 1, add = 1, dropout = 1, embedding = 0} do
    t:equal(run:count{op = op, dtype = "f16", phase = "forward"}, calls)
  end
  t:equal({run:count{op = "adamw", dtype = "f16"}, run:count{multi_precision = true}}, {3, 3})
  t:equal(run:count{op = "squared_norm", dtype = "f16"}, p.on and 0 or 3)
end)

-- Upstream's unequal losses are a matter of luck, so the weights stand in for them.
case("master gradients: accuracy", {clip = {false, 1}}, function(t, p)
  local o1 = t:train(master_grad.job("O1", false, 65536, p.clip))
  t:identical(t:train(master_grad.job("O2", true, 65536, p.clip)), o1, {"loss"})
  t:differs(t:train(master_grad.job("O2", false, 65536, p.clip)), o1, {"weight/*"})
end)

case("sharded AMP", {level = {"O1", "O2"}, plan = {{dp = 2}, {tp = 2}}}, function(t, p)
  local job = sharded_amp.job(p.level, ls.uniform(0, 1))
  t:close(t:train(job, {parallel = p.plan}), t:train(job), {rtol = 1e-5},
    {"loss", "raw_grad/w0", "raw_grad/w1"})
end)

-- With 64 tokens to a row, not 512, which would take most of an hour.
case("GPT AMP", {}, function(t)
  local job = gpt_amp.job(8, 64, 1024, 10)
  local mixed, full = t:train(job), t:train(job, {amp = false})
  for rank = 0, 1 do
    t:close(full:at{rank = rank}, mixed:at{rank = rank}, {rtol = 1e-5, atol = 1e-8}, {"loss"})
  end
end)
