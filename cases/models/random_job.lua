-- Draws a model, a precision, recompute, accumulation and a mesh together, with math.random.
-- The job comes as Lua text, so that what a failure prints is exactly what ran.

local function pick(choices)
  return choices[math.random(#choices)]
end

-- Every batch has 12 rows, and every width and length divides by 2.
local models = {
  {text = 'require "models.mlp"{batch = 12, widths = {8, 16, 16, 4}}'},
  {text = 'require "models.mlp"{batch = 12, widths = {8, 16, 16, 4}, dropout = 0.25}'},
  {text = 'require "models.gpt"{batch = 12, length = 4, width = 8, layers = 1}', sequence = true},
  {text = 'require "models.llama"{batch = 12, length = 4, width = 8}', sequence = true},
}

local precisions = {
  false,
  '{level = "O1", dtype = "f16", loss_scale = {init = 128, grow_after = 1}}',
  '{level = "O1", dtype = "bf16"}',
  '{level = "O2", dtype = "f16", loss_scale = 128, master_grad = true}',
  '{level = "O2", dtype = "bf16"}',
}

local optimizers = {
  "ls.sgd{lr = 0.05}",
  "ls.momentum{lr = {0.01, 0.02}, weight_decay = 0.01}",
  "ls.adamw{lr = 0.001}",
}

local function random_plan(model)
  local dp, tp = pick{1, 2, 2, 3}, pick{1, 2}
  if dp * tp == 1 then return false end
  local sync = dp > 1 and pick{"placement", "buckets", "manual"} or "placement"
  local zero = dp > 1 and pick(sync == "placement" and {0, 1, 2} or {0, 0, 1}) or 0
  local sequence = tp > 1 and model.sequence and pick{false, true} or false
  return ('{dp = %d, tp = %d, sync = "%s", zero = %d, sequence = %s, uneven = true}')
    :format(dp, tp, sync, zero, sequence)
end

local moe = {text = 'require "models.moe"{batch = 12, length = 2}', sequence = true, experts = true}

-- At least one of ZeRO-3, a pipeline and split experts.
local function split_plan(model)
  local dp, pp, ep = pick{1, 2, 2}, pick{1, 2, 3}, model.experts and 2 or 1
  if dp * pp * ep > 8 then dp = 1 elseif pp * ep == 1 then dp = 3 end
  local tp = dp * pp * ep <= 4 and pick{1, 2} or 1
  local zero = dp > 1 and (pp * ep == 1 and 3 or pick{0, 1, 2, 3}) or 0
  local schedule = pp > 1 and pick{'"1f1b"', '"gpipe"'}
  return ("{dp = %d, tp = %d, pp = %d, ep = %d, zero = %d, schedule = %s, uneven = true}")
    :format(dp, tp, pp, ep, zero, schedule)
end

---@param splits_model? boolean draw ZeRO-3, pipelines and experts
---@return string
return function(splits_model)
  local model = splits_model and pick{moe, moe, table.unpack(models)} or pick(models)
  local fields = {
    {"model", model.text},
    {"steps", "2"},
    {"optimizer", pick(optimizers)},
    {"clip", pick{false, "{global_norm = 0.1}", "{tensor_norm = 0.05}"}},
    {"amp", pick(precisions)},
    {"recompute", pick{false, '{blocks = {"layer0"}}'}},
    {"accumulate", pick{false, "2", "{4, 8}"}},
    {"parallel", (splits_model and split_plan or random_plan)(model)},
    {"restart_after", pick{false, false, "1"}},
  }
  local lines = {}
  for _, field in ipairs(fields) do
    if field[2] then lines[#lines + 1] = ("    %s = %s,\n"):format(field[1], field[2]) end
  end
  return "{\n" .. table.concat(lines) .. "  }"
end
