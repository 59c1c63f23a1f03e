-- Catches bugs that need two or more features at once. Each seed draws other jobs, so `--repeat`
-- explores further, and a failure prints its job as a case of its own.
local ls = require "lockstep"
local random_job = require "models.random_job"

local CLAIMS = [[
function(t)
  local job = %s
  local run = t:train(job)
  if job.recompute or job.restart_after then
    t:identical(run, t:train(job, {recompute = false, restart_after = false}))
  end
  local plain = {recompute = false, restart_after = false, accumulate = false, parallel = false}
  t:equivalent(run, t:train(job, plain))
end]]

local CASE = [[
-- Run with --seed %d.
local ls = require "lockstep"

ls.case("features compose", %s)]]

local function compose(name, draws, splits_model)
  ls.case(name, {tags = {"composition"}, matrix = {draw = draws}}, function(t, p)
    math.randomseed(t.seed, p.draw)
    local body = CLAIMS:format(random_job(splits_model))
    t:reproduce_with(CASE:format(t.seed, body))
    assert(load("local ls = ... return " .. body))(ls)(t)
  end)
end

compose("features compose", {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12})
compose("features compose with ZeRO-3, pipelines and experts", {1, 2, 3, 4}, true)
