-- Catches a backward pass that loses what its types can hold: small terms that a 16-bit running sum
-- absorbs, subnormal gradients that are flushed to zero, and a formula that leaves the range on its
-- way to an ordinary result.
local ls = require "lockstep"

local tags = {"amp", "backward"}

-- Token 1 comes 257 times. Its first gradient is 1, and each of the others is at most a quarter of
-- a 16-bit step at 1. Every partial sum is exact in f32, in any order.
ls.case("a repeated token's gradient is summed in f32", {
  tags = tags, matrix = {table = {"f32", "f16", "bf16"}},
}, function(t, p)
  local ids, slopes = {}, {}
  for place = 1, 257 do ids[place], slopes[place] = 1, place == 1 and 1 or 2 ^ -12 end
  local function model(m)
    local words = m:param("words", {2, 1}, ls.fill(1), {dtype = p.table})
    local rows = ls.embedding(words, m:input("ids", {257}, ids, {dtype = "i64"}))
    return ls.sum(ls.cast(rows, "f32") * m:input("slopes", {257, 1}, slopes))
  end
  t:equal(t:train{model = model}:values("grad/words"), {0, 1 + 2 ^ -4})
end)

-- The gradients that flow back are subnormal, and every result is exact. In f32, large inputs lift
-- the weights' gradients to where they can be judged. bf16 is left out: the dot products of x86
-- processors flush its subnormals by definition.
ls.case("backward keeps subnormal gradients", {
  tags = tags, matrix = {dtype = {"f16", "f32"}},
}, function(t, p)
  local tiny = p.dtype == "f16" and 2 ^ -22 or 2 ^ -140
  local size = p.dtype == "f16" and 1 or 2 ^ 100
  local function model(m)
    local x = m:input("x", {2, 2}, {size, 2 * size, 3 * size, 4 * size})
    local h = ls.matmul(x, m:param("first", {2, 2}, {1, 0, 0, 1}))
    h = ls.matmul(ls.relu(h), m:param("second", {2, 1}, {1, 2}))
    return ls.sum(ls.cast(h, "f32") * tiny)
  end
  local run = t:train{model = model, amp = p.dtype == "f16" and {dtype = "f16"}}
  local unit = size * tiny
  t:equal(run:values("grad/second"), {4 * unit, 6 * unit})
  t:equal(run:values("grad/first"), {4 * unit, 8 * unit, 6 * unit, 12 * unit})
end)

-- The result is 64, whose cube f16 cannot hold. The gradient, -2^-10 * 64^3 / 2, it can.
ls.case("the gradient of rsqrt does not overflow on its way", {tags = tags}, function(t)
  local function model(m)
    local x = m:param("x", {4}, ls.fill(2 ^ -12), {dtype = "f16"})
    return ls.sum(ls.cast(ls.rsqrt(x), "f32") * 2 ^ -10)
  end
  t:equal(t:train{model = model}:values("grad/x"), {-128, -128, -128, -128})
end)

-- f16 cannot hold 1 / y^2, which is 2^-26. The gradient, -2^15 / y^2, it can.
ls.case("the gradient of a quotient does not underflow on its way", {tags = tags}, function(t)
  local function model(m)
    local y = m:param("y", {2}, ls.fill(2 ^ 13), {dtype = "f16"})
    return ls.sum(ls.cast(1 / y, "f32") * 2 ^ 15)
  end
  t:equal(t:train{model = model}:values("grad/y"), {-2 ^ -11, -2 ^ -11})
end)
