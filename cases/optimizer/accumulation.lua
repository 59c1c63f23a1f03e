-- Catches micro-batches that overwrite each other, are added up in 16 bits, or are weighted alike
-- although they count different numbers of tokens; and a short last window that is weighted as a
-- full one.
local ls = require "lockstep"
local llama = require "models.llama"
local mlp = require "models.mlp"

local tags = {"optimizer", "accumulate"}

ls.case("the gradient does not depend on how the batch is cut", {
  tags = tags, matrix = {accumulate = {2, 8, {1, 2, 5}}},
}, function(t, p)
  local job = {model = mlp(), steps = 2, optimizer = ls.sgd{lr = 0.1}}
  t:equivalent(t:train(job, {accumulate = p.accumulate}), t:train(job))
end)

-- Each row of this model has more padding than the one before.
ls.case("masked tokens are counted over the whole batch", {
  tags = tags, matrix = {accumulate = {2, {1, 3}}},
}, function(t, p)
  local job = {model = llama{batch = 4}}
  t:equivalent(t:train(job, {accumulate = p.accumulate}), t:train(job))
end)

ls.case("master gradients are added up in f32", {tags = {"optimizer", "accumulate", "amp"}},
  function(t)
    local function model(m)
      local x = m:input("x", {4}, {1, 2 ^ -9, 2 ^ -9, 2 ^ -9})
      return ls.sum(ls.cast(x, "bf16") * m:param("w", {1}, ls.fill(1)))
    end
    local amp = {level = "O2", dtype = "bf16", master_grad = true}
    t:equal(t:train{model = model, amp = amp, accumulate = 4}:values("grad/w"), {1 + 3 * 2 ^ -9})
  end)

-- The data ends within a window of four micro-batches, two rows each. The gradient is the mean of
-- the rows that there are, and the rest of the window is padding.
ls.case("a short last window is weighted by its own size", {
  tags = tags, matrix = {rows = {2, 3}},
}, function(t, p)
  local present = {}
  for row = 1, 8 do present[row] = row <= p.rows and 1 or 0 end
  local function model(m)
    local x = m:input("x", {8}, {3, 9, 24, 100, 100, 100, 100, 100})
    return ls.weighted_mean(x * m:param("w", {1}, ls.fill(1)), m:input("present", {8}, present))
  end
  local got, want = t:train{model = model, accumulate = 4}:values("grad/w")[1], 6 * (p.rows - 1)
  t:check(math.abs(got - want) <= 8 * 2 ^ -24 * want,
    ("the gradient is %.9g, but the mean of the %d rows is %d"):format(got, p.rows, want))
end)
