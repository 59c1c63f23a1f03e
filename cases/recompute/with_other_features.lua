-- Catches a replay that loses its precision, random state or collectives, and a first block that
-- is never replayed because its input needs no gradient.
local ls = require "lockstep"
local gpt = require "models.gpt"
local mlp = require "models.mlp"

local tags = {"recompute"}
local job = {
  model = mlp{widths = {8, 16, 16, 4}, dropout = 0.5}, steps = 2, optimizer = ls.sgd{lr = 0.1},
}

ls.case("recompute changes no bit", {
  tags = {"recompute", "parallel"},
  matrix = {with = {
    {amp = {dtype = "bf16"}},
    {amp = {level = "O2", dtype = "f16", loss_scale = 256}},
    {accumulate = 2},
    {parallel = {dp = 2, sync = "buckets"}},
    {parallel = {tp = 2}},
  }},
}, function(t, p)
  local recomputed = {recompute = {blocks = {"layer0", "layer1"}}}
  for key, value in pairs(p.with) do recomputed[key] = value end
  t:identical(t:train(job, recomputed), t:train(job, p.with))
end)

ls.case("a recomputed block inside another lowers the peak", {tags = tags}, function(t)
  local long = {model = gpt{length = 32, width = 8}}
  local plain = t:train(long)
  local run = t:train(long, {recompute = {blocks = {"layer0.attention", "layer1.attention"}}})
  t:identical(run, plain)
  t:check(run:peak_bytes() < plain:peak_bytes(),
    ("the peak is %d bytes, and %d without recompute"):format(run:peak_bytes(), plain:peak_bytes()))
end)
