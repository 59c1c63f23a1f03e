-- Catches micro-batches that overwrite each other, are added up in 16 bits, or are weighted alike
-- although they count different numbers of tokens.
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
