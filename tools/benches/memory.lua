-- Jobs whose peak memory tools/bench measures, with every judge on.
local ls = require "lockstep"
local mlp = require "models.mlp"

local normal = ls.normal(0, 0.02)

ls.case("lookup", function(t)
  local run = t:train{optimizer = ls.sgd{lr = 0.1}, model = function(m)
    local words = m:param("words", {128256, 4096}, ls.normal(0, 1), {dtype = "bf16"})
    local rows = ls.embedding(words, m:input("ids", {256}, ls.integers(0, 128256)))
    return ls.mse(ls.cast(rows, "f32"), m:input("y", {256, 4096}, ls.normal(0, 1)))
  end}
  t:check(run:values("loss")[1] > 0, "there is a loss")
end)

ls.case("adam", function(t)
  local run = t:train{
    model = function(m)
      local w = m:param("w", {2048, 2048}, normal)
      local y = ls.matmul(m:input("x", {8, 2048}, ls.normal(0, 1)), w)
      return ls.mse(y, m:input("y", {8, 2048}, ls.normal(0, 1)))
    end,
    steps = 3, optimizer = ls.adam{lr = 1e-3}, amp = {level = "O1", dtype = "bf16"},
  }
  t:differs(run:at{step = 1}, run:at{step = 3}, {"param/w"})
end)

ls.case("steps", function(t)
  local job = {model = mlp(), steps = 10000, optimizer = ls.adam{lr = 1e-3}, amp = {dtype = "bf16"}}
  t:equivalent(t:train(job, {parallel = {dp = 2}}), t:train(job))
end)
