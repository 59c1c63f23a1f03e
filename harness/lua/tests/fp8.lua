-- FP8 where it makes no sense is refused with its cause.
local ls = require "lockstep"
local mlp = require "models.mlp"

local normal = ls.normal(0, 1)

local function in_job(message, fp8, overrides)
  ls.case(message, function(t)
    t:train({model = mlp(), amp = {dtype = "bf16", fp8 = fp8}}, overrides) -- here
    t:check(true)
  end)
end

in_job('mistake: scaling must be "current", "delayed" or "block"', {scaling = "rowwise"})
in_job('mistake: history needs scaling = "delayed"', {history = 4})
in_job('mistake: "layer7" matches no block', {exclude = {"layer7"}})
in_job("mistake: job.dtype must be", {}, {dtype = "e4m3"})
in_job("fail: FP8, but has no 16-bit linear layer", {exclude = {"layer*"}})

local function pooled(m)
  local x = ls.mean(m:input("x", {4, 3, 8}, normal), 0)
  return ls.mean(ls.matmul(x, m:param("w", {8, 2}, normal))) -- here
end

ls.case("mistake: rows are not those of the batch, so it cannot run in FP8 with dp", function(t)
  t:train{model = pooled, amp = {dtype = "bf16", fp8 = {}}, parallel = {dp = 2}}
end)

ls.case("mistake: e4m3[2, 2], which only stores numbers: cast it to a wider type", function(t)
  t:eval(function(m)
    local x = ls.cast(m:input("x", {2, 2}, normal), "e4m3")
    return ls.matmul(x, x) -- here
  end)
end)

ls.case("mistake: `result` and `scales` are for FP8", function(t)
  t:product{dtype = "bf16", m = 1, n = 1, k = 1, scales = "lines"} -- here
end)

ls.case("pass: FP8 tensors are moved, fed and differentiated through", function(t)
  local run = t:train{parallel = {dp = 2}, model = function(m)
    local x = m:input("x", {2, 2}, {1, 2, 3, 20}, {dtype = "e5m2"})
    local w = ls.cast(m:param("w", {2, 2}, {1, 17, 1, 1}), "e4m3")
    return ls.sum(ls.cast(x, "f32") * ls.cast(ls.transpose(w, 0, 1), "f32"))
  end}
  t:equal(run:values("loss"), {1 + 2 + 3 * 16 + 20})
  t:equal(run:values("grad/w"), {1, 3, 2, 20})
end)
