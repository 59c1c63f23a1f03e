-- After Paddle's static_master_grad. Catches gradients that are unscaled or clipped before they are
-- widened, master weights copied after rounding, and a clip that sees scaled gradients.
local ls = require "lockstep"
local precisions = require "models.precisions"
local upstream = require "models.paddle.master_grad"

local tags = {"paddle", "amp", "optimizer"}

-- Upstream only builds this program. Here it also runs, with a limit that the gradients reach, and
-- must execute what it holds.
ls.case("master gradients move the clip to f32, and nothing else", {
  tags = tags, matrix = {master_grad = {false, true}},
}, function(t, p)
  local job = upstream.counted_job(p.master_grad)
  job.clip = {global_norm = 0.01}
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

-- O1, O2 with master gradients, and O2 without them.
local function three_runs(t, scale, clip)
  return t:train(upstream.job("O1", false, scale, clip)),
    t:train(upstream.job("O2", true, scale, clip)), t:train(upstream.job("O2", false, scale, clip))
end

-- Upstream also wants the losses to differ without master gradients. That holds for under half of
-- all seeds: unscaling by a power of two rounds only subnormals, and a clip at 1 never binds. The
-- master weights do always differ. The next case has a clip that binds.
ls.case("O2 equals O1 only with master gradients", {
  tags = tags, matrix = {clip = {false, 1}}, allow = {"unused"},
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
  local run = t:train(upstream.job("O1", false, 1, limit), {
    steps = 3, amp = precisions.amp[p.precision] or false,
  }):at{step = 1}
  local before, after = global_norm(run, "grad"), global_norm(run, "clipped_grad")
  t:check(before > 2 * limit and math.abs(after / limit - 1) < 1e-3,
    ("the clip took the norm from %g to %g, not to %g"):format(before, after, limit))
end)
