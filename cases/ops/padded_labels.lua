-- Cross entropy with ignored labels and smoothing. Catches a mean that counts the padding, or only
-- a rank's or a micro-batch's own labels, and smoothing over a rank's part of the vocabulary.
local ls = require "lockstep"

local tags = {"ops", "losses"}
local CLASSES, PAD = 6, -100
-- The rows count 3, 1, 0 and 2 labels, so every way to cut them gives unequal parts.
local LABELS = {5, 0, 2, PAD, 3, PAD, PAD, PAD, PAD, 1, PAD, 4}

local function model(loss)
  return function(m)
    local x = m:input("x", {4, 3, 5}, ls.normal(0, 1))
    return loss(ls.nn.linear(m, "head", x, CLASSES, {tp = "column"}), m)
  end
end

local function fused(options)
  return model(function(logits, m)
    return ls.cross_entropy(logits, m:input("labels", {4, 3}, LABELS, {dtype = "i64"}), options)
  end)
end

ls.case("the loss is that of a smoothed target, over the labels that count", {
  tags = tags, matrix = {smoothing = {0, 0.1}, reduction = {"mean", "sum"}},
}, function(t, p)
  local target = {}
  for _, label in ipairs(LABELS) do
    for class = 0, CLASSES - 1 do
      local share = p.smoothing / CLASSES + (class == label and 1 - p.smoothing or 0)
      target[#target + 1] = label == PAD and 0 or p.reduction == "mean" and share / 6 or share
    end
  end
  local by_definition = model(function(logits, m)
    return -ls.sum(ls.log(ls.softmax(logits)) * m:constant("target", logits:shape(), target))
  end)
  local options = {ignore_index = PAD, label_smoothing = p.smoothing, reduction = p.reduction}
  local run, want = t:train{model = fused(options), dtype = "f64"},
    t:train{model = by_definition, dtype = "f64"}
  t:close(run, want, {rtol = 1e-6, atol = 1e-7}) -- the target's numbers are drawn in f32
end)

ls.case("an ignored label may be a class, and its row gets no gradient", {
  tags = tags, matrix = {dtype = {"f32", "bf16"}},
}, function(t, p)
  local run = t:train{dtype = p.dtype, model = function(m)
    local labels = m:input("labels", {3}, {1, 0, 2}, {dtype = "i64"})
    return ls.cross_entropy(m:param("logits", {3, 4}, ls.normal(0, 1)), labels,
      {ignore_index = 0, label_smoothing = 0.2})
  end}
  t:equal({table.unpack(run:values("grad/logits"), 5, 8)}, {0, 0, 0, 0})
end)

local cuts = {
  micro_batches = {accumulate = {2, 1, 1}}, -- one has no label at all
  ranks = {parallel = {dp = 2}},
  buckets = {parallel = {dp = 2, sync = "buckets"}, accumulate = 2},
  vocabulary = {parallel = {tp = 2}},
}

ls.case("the mean is over the whole batch, however it is cut", {
  tags = {"ops", "losses", "parallel", "accumulate"},
  matrix = {cut = {"micro_batches", "ranks", "buckets", "vocabulary"}},
}, function(t, p)
  local job = {model = fused{ignore_index = PAD, label_smoothing = 0.1}}
  t:equivalent(t:train(job, cuts[p.cut]), t:train(job))
end)
