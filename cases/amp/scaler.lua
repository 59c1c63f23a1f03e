-- Catches a scaler that unscales twice or not at all, applies a step that overflowed, or miscounts
-- its way to growth and back-off.
local ls = require "lockstep"
local mlp = require "models.mlp"

local tags = {"amp", "scaler"}

local function scaled(loss_scale)
  return {level = "O1", dtype = "f16", loss_scale = loss_scale}
end

local function history(run, name, steps)
  local values = {}
  for step = 1, steps do values[step] = run:at{step = step}:values(name)[1] end
  return values
end

-- In bf16 a power of two moves only the exponent, and nothing here comes near its limits.
ls.case("a power-of-two loss scale changes no bit of the update", {tags = tags}, function(t)
  local job = {model = mlp(), steps = 2, optimizer = ls.sgd{lr = 0.1}}
  t:identical(t:train(job, {amp = {level = "O1", dtype = "bf16", loss_scale = 1024}}),
    t:train(job, {amp = {level = "O1", dtype = "bf16", loss_scale = 8}}))
end)

ls.case("the scale grows after good steps and backs off after an overflow", {tags = tags},
  function(t)
    local run = t:train{
      model = mlp(), steps = 8, optimizer = ls.adam{lr = 1e-3},
      amp = scaled{init = 64, grow_after = 2}, overflow = {step = 4, param = "layer0.fc.weight"},
    }
    t:equal(history(run, "scale", 8), {64, 128, 128, 64, 64, 128, 128, 256})
    t:equal(history(run, "updates", 8), {1, 2, 3, 3, 4, 5, 6, 7})
  end)

ls.case("only overflows in a row shrink a patient scaler", {tags = tags}, function(t)
  local param = "layer1.fc.bias"
  local run = t:train{
    model = mlp(), steps = 5, optimizer = ls.sgd{lr = 0.01},
    amp = scaled{init = 64, shrink = 0.25, shrink_after = 2},
    overflow = {{step = 1, param = param}, {step = 3, param = param}, {step = 4, param = param}},
  }
  t:equal(history(run, "scale", 5), {64, 64, 64, 16, 16})
end)

-- Whether the scale stops at 1 is the backend's convention, to which the update judge holds it.
ls.case("training goes on after the scale has shrunk to 1", {tags = tags}, function(t)
  local param = "layer1.fc.bias"
  local run = t:train{
    model = mlp(), steps = 3, optimizer = ls.sgd{lr = 0.01}, amp = scaled{init = 2},
    overflow = {{step = 1, param = param}, {step = 2, param = param}},
  }
  t:equal(history(run, "scale", 1), {1})
  t:equal(history(run, "updates", 3), {0, 0, 1})
end)

ls.case("a skipped step changes neither weights nor optimizer state", {
  tags = tags, matrix = {optimizer = {"momentum", "adamw"}},
}, function(t, p)
  local run = t:train{
    model = mlp(), steps = 3, optimizer = ls[p.optimizer]{lr = 0.01, weight_decay = 0.1},
    amp = scaled{init = 256}, overflow = {step = 2, param = "layer1.fc.weight"},
  }
  t:identical(run:at{step = 2}, run:at{step = 1}, {"weight/*", "state/*"})
  t:differs(run:at{step = 3}, run:at{step = 2}, {"weight/*"})
end)

-- Under tp and zero, the other ranks' own gradients stay finite.
ls.case("an overflow on one rank makes every rank skip", {
  tags = {"amp", "scaler", "parallel"},
  matrix = {plan = {{dp = 2, sync = "buckets"}, {tp = 2}, {dp = 2, zero = 2}}},
}, function(t, p)
  local run = t:train{
    model = mlp(), steps = 3, optimizer = ls.sgd{lr = 0.01}, amp = scaled{init = 256},
    parallel = p.plan, overflow = {step = 2, rank = 1, param = "layer0.fc.weight"},
  }
  for rank = 0, 1 do
    t:equal(history(run:at{rank = rank}, "scale", 3), {256, 128, 128})
    t:equal(history(run:at{rank = rank}, "updates", 3), {1, 1, 2})
  end
end)

-- The gradient is 2^140. f32 holds it while it is scaled, and not after. No op here has 16 bits.
ls.case("a gradient that overflows as it is unscaled is not applied", {
  tags = tags, allow = {"nonfinite", "unused"},
}, function(t)
  local function model(m) return ls.sum(m:param("w", {1}, ls.fill(2 ^ -100)) * 2 ^ 70) * 2 ^ 70 end
  local run = t:train{model = model, optimizer = ls.sgd{lr = 0.1}, amp = scaled{init = 2 ^ -20}}
  t:equal(run:values("updates"), {0})
  t:equal(run:values("weight/w"), {2 ^ -100})
end)

-- The flag must be shared although the first gradient is the same on every rank.
ls.case("an overflow in a shard behind a whole parameter makes every rank skip", {
  tags = {"amp", "scaler", "parallel"},
}, function(t)
  local function model(m)
    local x = m:input("x", {4, 4}, ls.normal(0, 1)) * m:param("gain", {4}, ls.fill(1))
    local h = ls.tanh(ls.matmul(x, m:param("up", {4, 8}, ls.xavier(), {tp = 1})))
    return ls.mean(ls.cast(ls.matmul(h, m:param("down", {8, 4}, ls.xavier(), {tp = 0})), "f32"))
  end
  local run = t:train{
    model = model, steps = 2, optimizer = ls.sgd{lr = 0.01}, amp = scaled{init = 256},
    parallel = {tp = 2}, overflow = {step = 2, rank = 0, param = "up"},
  }
  for rank = 0, 1 do t:equal(history(run:at{rank = rank}, "updates", 2), {1, 1}) end
end)
