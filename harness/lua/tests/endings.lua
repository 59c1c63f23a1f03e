-- Nothing that a case does turns another ending into a pass.
local ls = require "lockstep"
local small = require "small"

local job = small.job
local wrong = {recompute = {blocks = {"first", "second"}, preserve_rng = false}}

local catchers = {catch = {
  function(_, fn) pcall(fn) end,
  function(_, fn) coroutine.resume(coroutine.create(fn)) end,
  function(t, fn) t:raises("e", function() pcall(fn) end) end,
  function(t, fn)
    pcall(fn)
    t:raises("e", fn)
  end,
}}

ls.case("fail: still false", {matrix = catchers}, function(t, p)
  p.catch(t, function() t:check(false, "still false") end) -- here
  t:check(true)
end)

table.insert(catchers.catch, function(t, fn) t:raises("e", fn) end)

ls.case("unsupported: no such feature", {tags = {"refusing"}, matrix = catchers}, function(t, p)
  p.catch(t, function() t:train(job, {expect_fail = true}) end)
  t:check(true)
end)

ls.case("error: the device fell over", {tags = {"broken"}, matrix = catchers}, function(t, p)
  p.catch(t, function() t:train(job, {expect_fail = true}) end) -- here
  t:check(true)
end)

ls.case("fail: grad/", function(t)
  t:train(job, wrong) -- here
  t:check(true)
end)

ls.case("pass: expect_fail is an assertion", function(t)
  t:train(job, {recompute = wrong.recompute, expect_fail = true})
end)

ls.case("fail: every judge passed it", function(t)
  t:train(job, {expect_fail = true}) -- here
end)

ls.case("pass: a rejected run is equivalent to nothing", function(t)
  local rejected = t:train(job, {recompute = wrong.recompute, expect_fail = true})
  t:raises("grad/", function() t:equivalent(t:train(job), rejected) end)
end)

ls.case("unsupported: tanh does not repeat", {tags = {"unrepeatable tanh"}}, function(t)
  t:identical(t:train(job), t:train(job))
end)

ls.case("pass: an unrepeatable op that did not run", {tags = {"unrepeatable tanh"}}, function(t)
  t:identical(t:train{model = small.dot{1}}, t:train{model = small.dot{1}})
end)

ls.case("unsupported: t:compile", {tags = {"framework"}}, function(t)
  t:equal(t:compile(job):count{op = "tanh"}, 2)
end)
