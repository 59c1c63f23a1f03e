-- The jobs of Paddle's static_master_grad.
local ls = require "lockstep"

local upstream = {}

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

--- The one whose ops upstream counts.
---@param master_grad boolean
---@return lockstep.Job
function upstream.counted_job(master_grad)
  return {
    model = embedding_model, optimizer = adamw, clip = {global_norm = 1},
    amp = static_amp("O2", master_grad, 65536),
  }
end

--- The one whose losses it compares. The input holds f16 numbers, whichever type it is fed in.
---@param level "O1"|"O2"
---@param master_grad boolean
---@param scale number
---@param clip? number|false
---@return lockstep.Job
function upstream.job(level, master_grad, scale, clip)
  local function model(m)
    local x = m:input("x", {64, 16}, ls.uniform(0, 1), {dtype = "f16", fixed = true})
    local h = ls.relu(ls.nn.linear(m, "linear0", ls.cast(x, level == "O1" and "f32" or "f16"), 10))
    return ls.mean(ls.dropout(ls.relu(ls.nn.linear(m, "linear1", h, 32)), 0.2))
  end
  return {
    model = model, steps = 25, optimizer = adamw, clip = clip and {global_norm = clip},
    amp = static_amp(level, master_grad, scale),
  }
end

return upstream
