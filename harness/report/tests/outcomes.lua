-- One pass and three failures, from which the tests make a real report.
local ls = require "lockstep"

local function linear(m)
  local x = m:input("x", {8, 16}, ls.normal(0, 1))
  local w = m:param("w", {16, 4}, ls.xavier())
  return ls.mse(ls.matmul(x, w), m:input("y", {8, 4}, ls.normal(0, 1)))
end

local job = {model = linear, steps = 3, optimizer = ls.sgd{lr = 0.1}}

ls.case("two ranks match one", function(t)
  t:equivalent(t:train(job, {parallel = {dp = 2}}), t:train(job))
end)

ls.case("other learning rates give other weights", function(t)
  t:identical(t:train(job), t:train(job, {optimizer = ls.sgd{lr = 0.2}}), {"weight/*"})
end)

ls.case("NaN is close to nothing", function(t)
  local function root_of(x)
    return t:eval(function(m) return ls.sqrt(m:input("x", {2}, {x, 1})) end)
  end
  t:close(root_of(-1), root_of(1), {rtol = 1, atol = 1}, {"out"})
end)

ls.case("<script>]]>\xff '\"|\27", function(t)
  t:check(false, "<script>]]>\xff '\"|\27")
end)
