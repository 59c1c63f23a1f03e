-- Catches gradients that are summed instead of averaged, never reduced, reduced before the last
-- micro-batch, mixed up between buckets, or weighted alike over shards of different sizes; and
-- ranks that all draw one dropout mask.
local ls = require "lockstep"
local llama = require "models.llama"
local mlp = require "models.mlp"

local tags = {"parallel"}
local job = {model = mlp{widths = {8, 8, 8, 8}}, steps = 2, optimizer = ls.sgd{lr = 0.1}}

ls.case("every sync gives one card's gradients", {
  tags = tags, matrix = {sync = {"placement", "buckets", "manual"}, accumulate = {1, 2}},
}, function(t, p)
  t:equivalent(t:train(job, {parallel = {dp = 2, sync = p.sync}, accumulate = p.accumulate}),
    t:train(job))
end)

-- With two ranks there is only one way to add.
ls.case("the size of the buckets changes no bit", {tags = tags}, function(t)
  t:identical(t:train(job, {parallel = {dp = 2, sync = "buckets", bucket_bytes = 256}}),
    t:train(job, {parallel = {dp = 2, sync = "buckets"}}))
end)

ls.case("uneven shards are weighted by their size", {
  tags = tags, matrix = {sync = {"placement", "buckets"}},
}, function(t, p)
  t:equivalent(t:train(job, {parallel = {dp = 3, sync = p.sync, uneven = true}}), t:train(job))
end)

ls.case("masked tokens are counted over all ranks", {
  tags = tags, matrix = {sync = {"placement", "buckets"}},
}, function(t, p)
  local masked = {model = llama()}
  t:equivalent(t:train(masked, {parallel = {dp = 2, sync = p.sync}}), t:train(masked))
end)

ls.case("eight ranks match one card", {tags = tags}, function(t)
  t:equivalent(t:train(job, {parallel = {dp = 8}, amp = {dtype = "bf16"}}), t:train(job))
end)

-- Both ranks have the same row, so only their masks tell them apart.
ls.case("each rank draws its own dropout mask", {
  tags = {"parallel", "dropout"}, matrix = {sync = {"placement", "buckets"}},
}, function(t, p)
  local function model(m)
    local x = m:input("x", {2, 256}, ls.fill(1)) * m:param("w", {256}, ls.fill(1))
    return ls.mean(ls.dropout(x, 0.5):as("kept"))
  end
  local run = t:train{model = model, parallel = {dp = 2, sync = p.sync}}
  local kept = run:values("value/kept")
  local differing = 0
  for index = 1, 256 do
    if kept[index] ~= kept[256 + index] then differing = differing + 1 end
  end
  -- By Hoeffding's bound, fair masks miss this less than once in 10^13 times.
  t:check(math.abs(differing - 128) < 64,
    ("the two ranks' masks differ in %d of 256 places, where about half should"):format(differing))
end)
