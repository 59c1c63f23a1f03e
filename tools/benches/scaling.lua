-- Work of the usual size and of ten times that, which tools/bench runs with every judge on.
local ls = require "lockstep"
local gpt = require "models.gpt"
local mlp = require "models.mlp"

local function check(t, model, steps)
  local job = {
    model = model, steps = steps, optimizer = ls.adam{lr = 1e-3},
    amp = {level = "O1", dtype = "bf16"},
  }
  t:equivalent(t:train(job, {parallel = {dp = 2}}), t:train(job))
end

for _, times in ipairs{1, 10} do
  local size = " x" .. times .. "."

  ls.case("steps" .. size, function(t) check(t, gpt(), 10 * times) end)
  ls.case("layers" .. size, function(t) check(t, gpt{layers = 8 * times}, 2) end)
  ls.case("width" .. size, function(t) check(t, mlp{widths = {128, 256 * times, 128}}, 2) end)

  local numbers = {}
  for number = 1, 50 * times do numbers[number] = number end
  ls.case("cases" .. size, {matrix = {number = numbers}}, function(t) check(t, mlp(), 2) end)
end
