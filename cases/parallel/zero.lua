-- Catches sharded optimizer state that updates the wrong rows, or parameters that are gathered late
-- and so are a step behind their masters, or are kept whole when they should be split.
local ls = require "lockstep"
local mlp = require "models.mlp"

local tags = {"parallel", "zero"}
local job = {model = mlp(), steps = 3, optimizer = ls.adamw{lr = 0.01}}

-- With two ranks there is only one way to add.
ls.case("sharded state changes no bit", {
  tags = tags, matrix = {zero = {1, 2, 3}, level = {false, "O2"}},
}, function(t, p)
  local amp = p.level and {level = p.level, dtype = "bf16"}
  t:identical(t:train(job, {amp = amp, parallel = {dp = 2, zero = p.zero}}),
    t:train(job, {amp = amp, parallel = {dp = 2}}), {"loss", "grad/*", "weight/*", "param/*"})
end)

ls.case("rows that the ranks do not divide are all updated", {
  tags = tags, matrix = {zero = {1, 2, 3}},
}, function(t, p)
  t:equivalent(t:train(job, {parallel = {dp = 3, zero = p.zero, uneven = true}}), t:train(job))
end)

ls.case("sharded state takes less memory", {tags = tags}, function(t)
  local sharded = t:train(job, {parallel = {dp = 4, zero = 2}}):peak_bytes()
  local whole = t:train(job, {parallel = {dp = 4}}):peak_bytes()
  t:check(sharded < whole, ("the peak is %d bytes, and %d without zero"):format(sharded, whole))
end)

ls.case("sharded parameters are whole only while they are used", {
  tags = tags, matrix = {amp = {false, {dtype = "bf16"}}},
}, function(t, p)
  local deep = {model = mlp{batch = 4, widths = {16, 16, 16, 16, 16, 16, 16}}, amp = p.amp}
  local function peak(zero)
    return t:train(deep, {parallel = {dp = 4, zero = zero}}):peak_bytes()
  end
  local sharded, whole = peak(3), peak(2)
  t:check(2 * sharded < whole, ("the peak is %d bytes, and %d at zero = 2"):format(sharded, whole))
end)

ls.case("sharded parameters compose with the other features", {
  tags = {"parallel", "zero", "recompute"}, matrix = {tp = {1, 2}},
}, function(t, p)
  local plain = {amp = {dtype = "bf16"}, clip = {global_norm = 0.1}}
  local sharded = {amp = plain.amp, clip = plain.clip, accumulate = 2,
    parallel = {dp = 2, tp = p.tp, zero = 3}}
  local run = t:train(job, sharded)
  t:equivalent(run, t:train(job, plain))
  sharded.recompute, sharded.restart_after = {blocks = {"layer0"}}, 1
  t:identical(run, t:train(job, sharded))
end)
