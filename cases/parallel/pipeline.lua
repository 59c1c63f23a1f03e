-- Catches a pipeline that loses or reweights a micro-batch, copies of a tied weight that drift or
-- count twice, and stages that clip or skip each by itself.
local ls = require "lockstep"
local gpt = require "models.gpt"
local mlp = require "models.mlp"

local nn = ls.nn
local tags = {"parallel", "pipeline"}
local layers = {widths = {8, 12, 12, 12, 4}}

ls.case("stages change no bit", {
  tags = tags, matrix = {pp = {2, 3}, schedule = {"1f1b", "gpipe"}},
}, function(t, p)
  local job = {model = mlp(layers), steps = 2, optimizer = ls.adamw{lr = 0.01}, accumulate = 4}
  t:identical(t:train(job, {parallel = {pp = p.pp, schedule = p.schedule}}), t:train(job))
end)

local dropping = {
  model = mlp{widths = layers.widths, dropout = 0.25}, steps = 2, accumulate = 4,
  optimizer = ls.momentum{lr = 0.05}, amp = {dtype = "bf16"},
}

ls.case("each stage draws its own dropout masks, and recomputes and restarts alone", {
  tags = {"parallel", "pipeline", "recompute"},
}, function(t)
  t:identical(t:train(dropping, {parallel = {pp = 2}}), t:train(dropping, {
    parallel = {pp = 2}, recompute = {blocks = {{"layer1", "layer2"}}}, restart_after = 1,
  }))
end)

-- A framework's ranks have random streams of their own, so there t:equivalent is unsupported.
ls.case("stages draw one card's masks, wherever they are cut", {tags = tags}, function(t)
  local staged = t:train(dropping, {parallel = {pp = 3, stages = {1, 1, 2}}})
  t:equivalent(staged, t:train(dropping))
  t:identical(staged, t:train(dropping, {parallel = {pp = 2}}))
end)

ls.case("micro-batches may be unequal, and fewer than the stages", {tags = tags}, function(t)
  local job = {model = mlp(layers), accumulate = {3, 5}}
  t:identical(t:train(job, {parallel = {pp = 4}}), t:train(job))
end)

-- The word table is read by the first block and by the last.
ls.case("a tied weight trains as on one card", {
  tags = tags,
  matrix = {plan = {
    {pp = 3}, {pp = 2, dp = 2, sync = "buckets"}, {pp = 2, dp = 2, zero = 2},
    {pp = 2, dp = 2, zero = 3, schedule = "gpipe"}, {pp = 2, tp = 2, sequence = true},
  }},
}, function(t, p)
  local job = {
    model = gpt{batch = 4, length = 2, width = 4, vocabulary = 8, layers = 1}, steps = 2,
    optimizer = ls.sgd{lr = 0.1}, clip = {global_norm = 0.01},
  }
  t:equivalent(t:train(job, {parallel = p.plan, accumulate = p.plan.dp and 2 or 4}), t:train(job))
end)

ls.case("a weight may be used twice in one stage, and a value may skip one", {tags = tags},
  function(t)
    local function model(m)
      local x = m:input("x", {4, 6}, ls.normal(0, 1))
      local early = m:block("twice", function()
        local w = m:param("w", {6, 6}, ls.xavier())
        return ls.matmul(ls.tanh(ls.matmul(x, w)), w)
      end)
      local bare = m:block("bare", ls.sigmoid, early)
      return ls.mse(nn.linear(m, "last", bare, 6) + early, x)
    end
    local job = {model = model, optimizer = ls.sgd{lr = 0.1}, clip = {global_norm = 0.1}}
    t:equivalent(t:train(job, {parallel = {pp = 3}, accumulate = 4}), t:train(job))
  end)

ls.case("a stage may send what takes no gradient", {tags = tags}, function(t)
  local function model(m)
    local ids = ls.reshape(m:input("ids", {4, 1}, ls.integers(0, 6)), {4})
    local x = nn.embedding(m, "embed", ids, 6, 6, {frozen = true})
    local h = nn.linear(m, "hidden", x, 6)
    local gate = ls.sigmoid(h)
    return ls.cross_entropy(nn.linear(m, "head", h, 6) * ls.detach(gate) + x, ids)
  end
  local job = {model = model, optimizer = ls.sgd{lr = 0.1}}
  t:equivalent(t:train(job, {parallel = {pp = 3}, accumulate = 4}), t:train(job))
end)

ls.case("an overflow in one stage skips the update in all", {
  tags = {"parallel", "pipeline", "amp"}, matrix = {param = {"layer0.fc.weight", "layer3.fc.bias"}},
}, function(t, p)
  local run = t:train{
    model = mlp(layers), steps = 2, optimizer = ls.sgd{lr = 0.1}, accumulate = 2,
    amp = {dtype = "f16", loss_scale = {init = 256}}, parallel = {pp = 2},
    overflow = {step = 2, param = p.param},
  }
  t:identical(run:at{step = 2}, run:at{step = 1}, {"weight/*"})
  for rank = 0, 1 do t:equal(run:at{rank = rank}:values("scale"), {128}) end
end)

ls.case("1F1B keeps fewer activations than GPipe", {tags = tags}, function(t)
  local job = {model = mlp{batch = 64, widths = {8, 8, 8}}, accumulate = 8}
  local function peak(schedule)
    return t:train(job, {parallel = {pp = 2, schedule = schedule}}):at{rank = 0}:peak_bytes()
  end
  local alternating, batched = peak("1f1b"), peak("gpipe")
  t:check(alternating < batched,
    ("the first stage's peak is %d bytes, and %d under GPipe"):format(alternating, batched))
end)
