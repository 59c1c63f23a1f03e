-- The options of a random job, in the order in which they are drawn. To add one, add an entry:
--   draw     gets the job's `draw`, and returns the value as Lua text, or nothing.
--   leaves   "bits" if the job without this option must be identical, "meaning" if equivalent.
--            `draw` may return another for one job, after the value.
-- What frameworks lack is drawn only where `d.framework` is false.

local function rate(d)
  local lr = d:dare(0.3) and d:decades(-1, 4) or d:dare(0.1) and d:decades(-12, -5)
    or d:decades(-4, -1.5)
  return d:pick{lr, lr, ("{%s, %s, %s}"):format(d:pick{0, 1e-3}, lr, d:decades(-4, -2))}
end

local function optimizer(d)
  local kind = d:pick{"sgd", "momentum", "adam", "adam", "adamw", "adamw", d:chance(0.5) and "sgd"}
  if not kind then return end
  local adam = kind:find("adam") and d:chance(0.5)
  local betas = d:dare(0.3) and d:pick{"{0, 0}", "{0.999, 0.5}", "{0.9, 0.999999}"}
    or d:pick{"{0.9, 0.95}", "{0.5, 0.9}"}
  return "ls." .. kind .. d:fields{
    {"lr", rate(d)}, {"weight_decay", d:chance(0.4) and d:decades(-4, d.extreme and 1 or -1)},
    {"momentum", kind == "momentum" and d:pick{false, 0, 0.5, 0.99}}, {"betas", adam and betas},
    {"eps", adam and (d:dare(0.3) and d:pick{0, 1e-30, 1} or d:decades(-10, -4))},
    {"groups", d:chance(0.3) and ("{%s}"):format(d:fields{
      {"params", d:pick{'{"head"}', '{"*.weight"}'}}, {"lr", d:chance(0.7) and rate(d)},
      {"weight_decay", d:pick{false, 0, d:decades(-3, -1)}}})}}
end

local function loss_scale(d, dtype)
  if d:chance(dtype == "f16" and (d.extreme and 0.3 or 0.1) or 0.7) then return end
  d.scaled = true
  local init = d:dare(0.4) and d:pick{0.25, 65536, 2 ^ 24, 2 ^ 100, d:decades(0, 8)}
    or d:pick{128, 1000, 1024}
  return d:chance(0.4) and init or d:fields{
    {"init", init}, {"grow_after", d:pick{false, 1, 2}}, {"grow", d:pick{false, 1.5, 16}},
    {"shrink", d:pick{false, 0.8, 0.125}}, {"shrink_after", not d.framework and d:pick{false, 2}}}
end

local function op_list(d, ops)
  local entry = d:chance(0.5) and d:pick(d.blocks) or d:pick(ops)
  return d:chance(0.2) and entry ~= d.listed and ('{"%s"}'):format(entry), entry
end

-- Where rows are mixed, ranks may hold copies of them, which an FP8 layer refuses.
local function fp8(d)
  if d:chance(0.7) or d.mixes_rows and d.shares > 1 then return end
  local scaling = d:pick{'"current"', '"delayed"', '"delayed"', '"block"'}
  return d:fields{
    {"scaling", scaling}, {"history", scaling == '"delayed"' and d:pick{false, 1, 2}},
    {"powers_of_two", d:pick{false, false, "true", "false"}},
    {"exclude", d:chance(0.2) and ('{"%s"}'):format(d:pick(d.blocks))}}
end

local function amp(d)
  if d.dtype or d:chance(0.35) then return end
  local dtype, paddle = d:pick{"f16", "bf16"}, not d.framework
  local function sometimes(...) return paddle and d:chance(0.25) and d:pick{...} end
  local black, entry = op_list(d, {"matmul", "softmax", "mul", "tanh"})
  d.listed = entry
  return d:fields{
    {"level", paddle and d:pick{false, '"O2"'}}, {"dtype", ('"%s"'):format(dtype)},
    {"loss_scale", loss_scale(d, dtype)}, {"promote", sometimes("false", '"activations"')},
    {"black", black},
    {"white", paddle and (op_list(d, {"softmax", "layer_norm", "gelu", "add", "sum", "exp"}))},
    {"cast_params", sometimes("true", "false")}, {"master_weights", sometimes("true", "false")},
    {"master_grad", sometimes("true")}, {"fp8", fp8(d)}}
end

local function stages(d)
  local lengths = {}
  for stage = 1, d.pp do lengths[stage] = 1 end
  for _ = d.pp + 1, #d.blocks + d.input_blocks do
    local stage = math.random(d.pp)
    lengths[stage] = lengths[stage] + 1
  end
  return "{" .. table.concat(lengths, ", ") .. "}"
end

local function parallel(d)
  local dp, tp, pp, ep = d.dp, d.tp, d.pp, d.ep
  if dp * tp * pp * ep == 1 then return end
  local sync = dp > 1 and not d.mixes_rows and d:pick{false, '"buckets"', '"manual"'}
  return d:fields{
    {"dp", dp}, {"tp", tp}, {"uneven", true}, {"sync", sync},
    {"pp", pp > 1 and pp}, {"schedule", pp > 1 and d:pick{false, '"gpipe"'}},
    {"stages", pp > 1 and d:chance(0.3) and stages(d)}, {"ep", ep > 1 and ep},
    {"zero", dp > 1 and d:pick{false, false, 1, not sync and 2, not sync and 3, not sync and 3}
      or dp == 1 and ep > 1 and d:chance(0.2) and 3},
    {"sequence", tp > 1 and d.sequence and d.shortest >= tp and d:chance(0.5)},
    {"bucket_bytes", sync == '"buckets"' and d:pick{false, 1, 200}},
    {"reduce_dtype", d:chance(0.15) and d:pick{'"f32"', '"f16"', '"bf16"', '"f64"'}}}
end

local function accumulate(d)
  if d.micro_batches and not d.mixes_rows then return d.micro_batches end
  if d.mixes_rows or d.batch < 2 * d.shares or d:chance(d.pp > 1 and 0.15 or 0.65) then
    return
  end
  local parts = d:pick{2, 3, 4, d.batch}
  if d.batch % parts == 0 and parts < 40 and parts * d.shares <= d.batch then return parts end
  return d:pick{("{%d, batch - %d}"):format(d.shares, d.shares),
    "{batch - batch // 2, batch // 2}"}
end

local function recompute(d)
  if d:chance(0.65) then return end
  if d:chance(0.3) then return ("{segments = %d}"):format(math.random(#d.blocks)) end
  local first = math.random(#d.blocks)
  local last = d.pp > 1 and math.random(first, #d.blocks) or first
  return ('{blocks = {{"%s"}}}'):format(table.concat(d.blocks, '", "', first, last))
end

return {
  {"steps", draw = function(d)
    d.steps = #d.blocks < 6 and not d.is_long and d:chance(0.03)
      and math.random(10, 40) or d:pick{1, 2, 2, 3, 4}
    return d.steps
  end},
  {"dtype", draw = function(d)
    d.dtype = d:chance(0.2) and d:pick{'"f64"', '"f64"', '"bf16"', '"f16"'}
    return d.dtype
  end},
  {"optimizer", draw = optimizer},
  {"clip", draw = function(d)
    local limit = d:dare(0.3) and d:scale(1) or d:decades(-3, 0.5)
    return d:chance(0.35) and ("{%s_norm = %s}"):format(d:pick{"global", "tensor"}, limit)
  end},
  {"amp", draw = amp, leaves = "meaning"},
  {"parallel", draw = parallel, leaves = "meaning"},
  {"accumulate", draw = accumulate, leaves = "meaning"},
  {"overflow", leaves = "meaning", draw = function(d)
    return d.scaled and d:chance(0.2) and ('{step = %d, rank = %d, param = "head.fc.weight"}')
      :format(math.random(d.steps), math.random(d.shares * d.tp * d.pp) - 1)
  end},
  {"recompute", draw = recompute, leaves = "bits"},
  {"restart_after", leaves = "bits", draw = function(d)
    -- A new DDP has other buckets, and three ranks then sum in another order: torch_ddp_restart.py.
    return d.steps > 1 and d:chance(0.2) and math.random(d.steps - 1),
      d.framework and d.dp > 2 and "meaning"
  end},
}
