-- After Paddle's test_dygraph_recompute. Catches a recomputation that draws new dropout masks, runs
-- in another precision, loses a block's gradients, or never happens.
local ls = require "lockstep"
local precisions = require "models.precisions"
local upstream = require "models.paddle.recompute"

local tags = {"paddle", "recompute"}

local mode_matrix = {mode = {"O1", "O1 scaled", "O2 scaled"}}

-- With one sample, a quarter of the steps lose every activation to dropout and ReLU. A seed may
-- lose them all, so the cases at upstream's size allow zeros; the wider ones below do not.
ls.case("recomputed blocks change no bit, at upstream's size", {
  tags = tags, matrix = mode_matrix, allow = {"zero"},
}, function(t, p)
  local job = upstream.job(p.mode)
  local plain = t:train(job)
  for _, recompute in ipairs{
    {blocks = {"block1"}},
    {blocks = {"block3"}},
    {blocks = {"block1", "block2", "block3"}},
    {blocks = {"block1", "block3"}},
  } do
    t:identical(t:train(job, {recompute = recompute}), plain)
  end
  local two_segments = t:train(job, {recompute = {segments = 2}})
  t:identical(two_segments, t:train(job, {recompute = {blocks = {{"block0", "block1"}}}}))
  t:identical(two_segments, plain)
end)

ls.case("one segment changes no bit", {
  tags = tags, matrix = mode_matrix, allow = {"zero", "unused"},
}, function(t, p)
  local job = upstream.job(p.mode)
  t:identical(t:train(job, {recompute = {segments = 1}}), t:train(job))
end)

ls.case("an unknown recompute option is refused", {tags = tags}, function(t)
  t:raises('no key "is_test"', function()
    t:train(upstream.job("O1"), {recompute = {blocks = {"block2"}, is_test = false}})
  end)
end)

local function wide_job(precision)
  return {
    model = upstream.model(16, 16), steps = 2, optimizer = ls.sgd{lr = 0.01},
    amp = precisions.amp[precision],
  }
end

-- Block 0's input needs no gradient, so re-entrant recomputation may lose those of its weights.
ls.case("recomputed blocks change no bit", {
  tags = tags, matrix = {precision = precisions.names},
}, function(t, p)
  local job = wide_job(p.precision)
  local plain = t:train(job)
  for _, recompute in ipairs{{blocks = {"block1", "block3"}}, {segments = 2}} do
    t:identical(t:train(job, {recompute = recompute}), plain, {"loss", "weight/*", "grad/block0.*",
      "grad/block1.*", "grad/block2.*", "grad/block3.*", "grad/block4.*"})
  end
end)

ls.case("recomputing without the saved random state is caught", {
  tags = tags, matrix = {precision = precisions.names},
}, function(t, p)
  local job = wide_job(p.precision)
  local wrong = t:train(job, {
    recompute = {blocks = {"block1"}, preserve_rng = false}, expect_fail = true,
  })
  t:differs(wrong, t:train(job), {"grad/block1.*"})
end)

local large_batch = {model = upstream.model(256, 16)}
local four_blocks = {recompute = {blocks = {"block0", "block1", "block2", "block3"}}}

ls.case("recomputed blocks run their forward ops again", {tags = tags}, function(t)
  local run = t:train(large_batch, four_blocks)
  t:equal(run:count{op = "dropout", phase = "forward"}, 5)
  t:equal(run:count{op = "dropout", phase = "recompute"}, 4)
  t:equal(run:count{phase = "recompute", scope = "block4"}, 0)
end)

ls.case("one segment recomputes nothing", {tags = tags, allow = {"unused"}}, function(t)
  t:equal(t:train(wide_job("f32"), {recompute = {segments = 1}}):count{phase = "recompute"}, 0)
end)

ls.case("recomputed blocks lower the peak of memory", {tags = tags}, function(t)
  local lean = t:train(large_batch, four_blocks):peak_bytes()
  local plain = t:train(large_batch):peak_bytes()
  t:check(lean < plain, ("the peak is %d bytes with recompute, and %d without"):format(lean, plain))
end)
