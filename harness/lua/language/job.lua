-- From a user's job to an ls_job: traces the model, resolves the names that options hold, and gives
-- the options the form that they have in a job file. One that has that form already needs no code.
local groups = require "groups"
local model = require "model"
local native = require "native"
local options = require "options"
local outcome = require "outcome"
local text = require "text"

local job = {}

local function flat_optimizer(optimizer, steps)
  local settings = optimizer.settings
  local flat = {kind = optimizer.kind, rates = groups.rates(settings.lr, steps)}
  for key, value in pairs(settings) do flat[key] = value end
  flat.beta1, flat.beta2 = table.unpack(settings.betas or {})
  flat.lr, flat.betas = nil, nil
  return flat
end

local function flatten_clip(clip)
  if (clip.global_norm == nil) == (clip.tensor_norm == nil) then
    outcome.mistake("job.clip needs either global_norm or tensor_norm")
  end
  clip.kind = clip.global_norm and "global_norm" or "tensor_norm"
  clip.limit, clip[clip.kind] = clip[clip.kind], nil
end

--- Whether the glob covers any of a graph's blocks.
function job.covers_a_block(blocks, glob)
  for scope in pairs(blocks) do
    if native.covers(glob, scope) then return true end
  end
  return false
end

local function check_amp_list(g, list, path)
  local words = native.op_names(true)
  local is_op = {}
  for _, name in ipairs(words) do is_op[name] = true end
  for _, entry in ipairs(list or {}) do
    if not is_op[entry] and not job.covers_a_block(g.blocks, entry) then
      local scopes = text.sorted_keys(g.blocks)
      table.move(scopes, 1, #scopes, #words + 1, words)
      outcome.mistake('%s: "%s" is no op and matches no block%s', path, entry,
        text.suggest(entry, words))
    end
  end
end

local function flatten_fp8(g, fp8)
  if fp8.history and fp8.scaling ~= "delayed" then
    outcome.mistake('job.amp.fp8.history needs scaling = "delayed"')
  end
  for _, glob in ipairs(fp8.exclude or {}) do
    if not job.covers_a_block(g.blocks, glob) then
      outcome.mistake('job.amp.fp8.exclude: "%s" matches no block%s', glob,
        text.suggest(glob, text.sorted_keys(g.blocks)))
    end
  end
  if fp8.scaling == "delayed" then fp8.history = fp8.history or 16 end
  if fp8.powers_of_two == nil then fp8.powers_of_two = fp8.scaling == "block" end
end

local PROMOTION = {[true] = "eager", [false] = "static", activations = "activations"}

local function flatten_amp(g, amp, forward_only)
  check_amp_list(g, amp.white, "job.amp.white")
  check_amp_list(g, amp.black, "job.amp.black")
  if amp.fp8 then flatten_fp8(g, amp.fp8) end
  amp.promote = PROMOTION[amp.promote]
  if amp.cast_params == nil then amp.cast_params = amp.level == "O2" end
  if amp.master_weights == nil then amp.master_weights = amp.level == "O2" end
  if forward_only then
    amp.master_grad = false
  elseif type(amp.loss_scale) == "number" then
    amp.scaler = {kind = "static", init = amp.loss_scale}
  elseif amp.loss_scale then
    amp.scaler = amp.loss_scale
    amp.scaler.kind = amp.dtype == "bf16" and "static" or "dynamic"
  end
  amp.loss_scale = nil
end

local function segment_regions(blocks, segments)
  if segments > #blocks then
    outcome.mistake("job.recompute.segments is %d, but the model has %d top-level blocks", segments,
      #blocks)
  end
  local regions, length = {}, #blocks // segments
  for index = 1, segments - 1 do
    regions[index] = table.move(blocks, (index - 1) * length + 1, index * length, 1, {})
  end
  return regions
end

local function flatten_recompute(g, recompute)
  if (recompute.blocks == nil) == (recompute.segments == nil) then
    outcome.mistake("job.recompute needs either blocks or segments")
  end
  local regions = recompute.blocks or segment_regions(g.top_blocks, recompute.segments)
  for index, region in ipairs(regions) do
    regions[index] = type(region) == "string" and {region} or region
    for _, name in ipairs(regions[index]) do
      if not g.blocks[name] then
        outcome.mistake('job.recompute: the model has no block "%s"%s', name,
          text.suggest(name, text.sorted_keys(g.blocks)))
      elseif g.blocks[name] > 1 then
        outcome.mistake('job.recompute: the model has %d blocks named "%s"', g.blocks[name], name)
      end
    end
  end
  recompute.asked, recompute.regions, recompute.blocks, recompute.segments = true, regions, nil, nil
end

-- The number of blocks in each stage. Of those that remain, the first stages take one each.
local function stage_lengths(parallel, blocks)
  local pp, lengths, total = parallel.pp, parallel.stages or {}, 0
  if blocks < pp then
    outcome.mistake("job.parallel.pp is %d, but the model has %d top-level blocks", pp, blocks)
  end
  for stage = 1, parallel.stages and 0 or pp do
    lengths[stage] = blocks // pp + (stage <= blocks % pp and 1 or 0)
  end
  for _, length in ipairs(lengths) do total = total + length end
  if #lengths ~= pp or total ~= blocks then
    outcome.mistake("job.parallel.stages must share the model's %d top-level blocks among %d "
      .. "stages, but has %d in %d", blocks, pp, total, #lengths)
  end
  return lengths
end

local function stage_blocks(blocks, lengths)
  local stages, stage_of, first = {}, {}, 1
  for stage, length in ipairs(lengths) do
    stages[stage] = table.move(blocks, first, first + length - 1, 1, {})
    first = first + length
    for _, name in ipairs(stages[stage]) do
      if (stage_of[name] or stage) ~= stage then
        outcome.mistake('job.parallel.pp: two stages have a block named "%s"', name)
      end
      stage_of[name] = stage
    end
  end
  return stages
end

local function flatten_parallel(g, parallel)
  parallel.has_reduce_dtype = parallel.reduce_dtype ~= nil
  if parallel.pp > 1 then
    parallel.stages = stage_blocks(g.top_blocks, stage_lengths(parallel, #g.top_blocks))
  elseif parallel.schedule or parallel.stages then
    outcome.mistake("job.parallel.%s needs pp above 1", parallel.stages and "stages" or "schedule")
  end
end

local function overflow_list(g, overflow)
  local names, is_param = {}, {}
  for _, leaf in ipairs(g.leaves) do
    if leaf.role == "param" then names[#names + 1], is_param[leaf.name] = leaf.name, true end
  end
  local list = overflow.step and {overflow} or overflow
  for _, entry in ipairs(list) do
    if not is_param[entry.param] then
      outcome.mistake('job.overflow: the model has no parameter "%s"%s', entry.param,
        text.suggest(entry.param, names))
    end
  end
  return list
end

--- The plan as reports show it, and its number of ranks.
local function describe_plan(parallel)
  local parts, ranks = {}, 1
  for _, axis in ipairs(native.axes()) do
    local size = parallel and parallel[axis.name] or 1
    if size > 1 then parts[#parts + 1], ranks = axis.name .. size, ranks * size end
  end
  return #parts > 0 and table.concat(parts, " ") or "single", ranks
end

local TRAINING_ONLY = {"optimizer", "clip", "recompute", "overflow", "restart_after"}

local function flatten(g, flat, forward_only)
  flat.source, flat.forward_only, flat.leaves = native.where(), forward_only, g.leaves
  flat.optimizer = flat.optimizer and flat_optimizer(flat.optimizer, flat.steps)
  groups.resolve(g, flat)
  flat.overflows, flat.overflow = flat.overflow and overflow_list(g, flat.overflow), nil
  if flat.clip then flatten_clip(flat.clip) end
  if flat.amp then flatten_amp(g, flat.amp, forward_only) end
  if flat.recompute then flatten_recompute(g, flat.recompute) end
  if flat.parallel then flatten_parallel(g, flat.parallel) end
  local sizes = type(flat.accumulate) == "table" and flat.accumulate or nil
  flat.accumulate = {count = sizes and #sizes or flat.accumulate, sizes = sizes}
end

--- Returns the options as a job file has them, with `dtype`, `expect_fail`, `handle` (the ls_job),
--- `blocks` (the model's scopes), `ranks`, and the `precision` and `plan` that reports show.
function job.build(given, overrides, forward_only)
  local merged = {}
  for _, layer in ipairs{given, overrides} do
    for key, value in next, layer do merged[key] = value end
  end
  local flat = options.job.check(merged, "job")
  if not flat.model then outcome.mistake("job.model is missing; it must be a function of m") end
  for _, key in ipairs(forward_only and TRAINING_ONLY or {}) do flat[key] = nil end

  local g = model.trace(flat.model, flat.dtype, forward_only)
  local dtype, seed, expect_fail = flat.dtype, flat.seed, flat.expect_fail
  flat.model, flat.dtype, flat.seed, flat.expect_fail = nil, nil, nil, nil
  flatten(g, flat, forward_only)
  flat.handle = outcome.need(native.job(g.handle, flat, seed, g.lists))
  flat.dtype, flat.expect_fail, flat.blocks = dtype, expect_fail, g.blocks
  flat.precision = flat.amp and flat.amp.dtype .. " " .. flat.amp.level or dtype
  if flat.amp and flat.amp.fp8 then
    flat.precision = flat.precision .. " fp8 " .. flat.amp.fp8.scaling
  end
  flat.plan, flat.ranks = describe_plan(flat.parallel)
  return flat
end

return job
