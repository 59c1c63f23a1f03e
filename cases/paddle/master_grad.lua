-- After Paddle's static_master_grad. Catches gradients that are unscaled or clipped before they are
-- widened, master weights copied after rounding, and a clip that sees scaled gradients.
local ls = require "lockstep"
local precisions = require "models.precisions"

local tags = {"paddle", "amp", "optimizer"}
local adamw = ls.adamw{lr = 0.01, betas = {0.78, 0.836}, eps = 1e-4, weight_decay = 0.01}

local function static_amp(level, master_grad, scale)
  return {
    level = level, dtype = "f16", promote = false, white = {"mul"}, black = {"mean"},
    master_grad = master_grad, loss_scale = {init = scale},
  }
end

local function embedding_model(m)
  local ids = m:input("ids", {8, 32}, ls.integers(0, 128))
  local x = ls.nn.embedding(m, "embedding", ids, 128, 16) * 2
  return ls.mean(ls.dropout(ls.nn.linear(m, "linear", x, 10), 0.2))
end

-- Upstream only builds this program. Here it also runs, and must execute what it holds.
ls.case("master gradients move the clip to f32, and nothing else", {
  tags = tags, matrix = {master_grad = {false, true}},
}, function(t, p)
  local job = {
    model = embedding_model, optimizer = adamw, clip = {global_norm = 1},
    amp = static_amp("O2", p.master_grad, 65536),
  }
  for _, ops in ipairs{t:compile(job), t:train(job)} do
    for op, calls in pairs{matmul = 1, add = 1, dropout = 1, embedding = 0} do
      t:equal(ops:count{op = op, dtype = "f16", phase = "forward"}, calls, op)
    end
    t:equal(ops:count{op = "embedding", dtype = "f32"}, 1)
    t:equal(ops:count{op = "adamw", dtype = "f16"}, 3)
    t:equal(ops:count{multi_precision = true}, 3)
    t:equal(ops:count{op = "squared_norm"}, 3)
    t:equal(ops:count{op = "squared_norm", dtype = "f16"}, p.master_grad and 0 or 3)
  end
end)

-- The input holds f16 numbers, whichever type it is fed in.
local function mlp(fed_as)
  return function(m)
    local x = m:input("x", {64, 16}, ls.uniform(0, 1), {dtype = "f16", fixed = true})
    local h = ls.relu(ls.nn.linear(m, "linear0", ls.cast(x, fed_as), 10))
    return ls.mean(ls.dropout(ls.relu(ls.nn.linear(m, "linear1", h, 32)), 0.2))
  end
end

-- O1, O2 with master gradients, and O2 without them.
local function three_runs(t, scale, clip)
  local job = {
    model = mlp("f16"), steps = 25, optimizer = adamw, clip = clip and {global_norm = clip},
  }
  return t:train(job, {model = mlp("f32"), amp = static_amp("O1", false, scale)}),
    t:train(job, {amp = static_amp("O2", true, scale)}),
    t:train(job, {amp = static_amp("O2", false, scale)})
end

-- Upstream also wants the losses to differ without master gradients. That holds for under half of
-- all seeds: unscaling by a power of two rounds only subnormals, and a clip at 1 never binds. The
-- master weights do always differ.
ls.case("O2 equals O1 only with master gradients", {
  tags = tags, matrix = {clip = {false, 1}},
}, function(t, p)
  local o1, with, without = three_runs(t, 65536, p.clip)
  t:identical(with, o1)
  t:differs(without, o1, {"weight/*"})
end)

ls.case("without master gradients, the losses differ once unscaling or the clip rounds", {
  tags = tags, matrix = {setting = {{scale = 60000}, {scale = 65536, clip = 0.05}}},
}, function(t, p)
  local o1, with, without = three_runs(t, p.setting.scale, p.setting.clip)
  t:identical(with, o1)
  t:differs(without, o1, {"loss"})
end)

local function global_norm(run, stage)
  local squares = 0
  for _, name in ipairs{"linear0.weight", "linear0.bias", "linear1.weight", "linear1.bias"} do
    for _, g in ipairs(run:values(stage .. "/" .. name)) do squares = squares + g * g end
  end
  return math.sqrt(squares)
end

-- The update judge holds each element to its bound; the check here shows that the clip did bind.
ls.case("a binding clip acts on the unscaled gradients", {
  tags = tags, matrix = {precision = precisions.names},
}, function(t, p)
  local limit = 0.01
  local run = t:train{
    model = mlp("f32"), steps = 3, optimizer = adamw, clip = {global_norm = limit},
    amp = precisions.amp[p.precision],
  }:at{step = 1}
  local before, after = global_norm(run, "grad"), global_norm(run, "clipped_grad")
  t:check(before > 2 * limit and math.abs(after / limit - 1) < 1e-3,
    ("the clip took the norm from %g to %g, not to %g"):format(before, after, limit))
end)
