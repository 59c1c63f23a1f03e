-- Finds the parts of a program, or of a call, that several faults strike.
local parts = {}

--- The optimizer's ops. Their inputs start with the weight, gradient, rate and skip flag.
---@param program lockstep.FaultProgram
---@return lockstep.FaultOp[]
function parts.updates(program)
  return program:find{kind = {"sgd", "momentum", "adam", "adamw"}}
end

---@param program lockstep.FaultProgram
---@param name string
---@return lockstep.FaultOp
function parts.fetch(program, name)
  return program:find{kind = "fetch", name = name}[1]
end

---@param x lockstep.FaultValue
---@return boolean
function parts.is_param(x)
  return x.producer.kind == "feed" and x.producer.name:find("^param/") ~= nil
end

--- The value of which x is a reshaped form, or a cast one too.
---@param x lockstep.FaultValue
---@param casts? boolean
---@return lockstep.FaultValue
function parts.behind_views(x, casts)
  while x.producer.kind == "reshape" or casts and x.producer.kind == "cast" do
    x = x.producer.inputs[1]
  end
  return x
end

--- The additions of one micro-batch's gradient to those before it.
---@param program lockstep.FaultProgram
---@return lockstep.FaultOp[]
function parts.accumulations(program)
  local adds = {}
  for _, add in ipairs(program:find{kind = "add", phase = "backward"}) do
    if add.inputs[1].producer.micro < add.micro then adds[#adds + 1] = add end
  end
  return adds
end

--- The ops that fill each data-parallel bucket, divide it by the ranks, and sum it.
---@param program lockstep.FaultProgram
---@return {concat: lockstep.FaultOp, divide: lockstep.FaultOp, reduce: lockstep.FaultOp}[]
function parts.buckets(program)
  local buckets = {}
  for _, reduce in ipairs(program:find{kind = "all_reduce", over = "dp"}) do
    local divide = parts.behind_views(reduce.inputs[1], true).producer
    local concat = divide.kind == "mul" and divide.inputs[1].producer
    if concat and concat.kind == "concat" then
      buckets[#buckets + 1] = {concat = concat, divide = divide, reduce = reduce}
    end
  end
  return buckets
end

--- The sums of a layer norm's gain and bias gradients over a split sequence.
---@param program lockstep.FaultProgram
---@return lockstep.FaultOp[]
function parts.norm_reductions(program)
  local reductions = {}
  for _, reduce in ipairs(program:find{kind = "all_reduce", over = "tp", phase = "backward"}) do
    if parts.behind_views(reduce.inputs[1], true).producer.kind == "layer_norm_grad" then
      reductions[#reductions + 1] = reduce
    end
  end
  return reductions
end

--- The fetches of the summed gradients of the experts' parameters.
---@param program lockstep.FaultProgram
---@return lockstep.FaultOp[]
function parts.expert_gradients(program)
  local fetches = {}
  for _, fetch in ipairs(program:find{kind = "fetch", name = "raw_grad/*"}) do
    local is_param = parts.fetch(program, (fetch.name:gsub("^raw", "local")))
    if is_param and fetch.inputs[1].split_ep then fetches[#fetches + 1] = fetch end
  end
  return fetches
end

--- What the step before remembered under `key`; in the first step, `fresh`.
---@param program lockstep.FaultProgram
---@param key string
---@param fresh lockstep.FaultValue
---@return lockstep.FaultValue
function parts.recall_or(program, key, fresh)
  local started = program:recall(key .. " started", fresh)
  program:remember(key .. " started", fresh:filled(1))
  return program:recall(key, fresh) + (1 - started) * fresh
end

local function inner_axes(call)
  return call.attrs.transpose_a == 1 and -2 or -1, call.attrs.transpose_b == 1 and -1 or -2
end

--- The number of terms in each of a matmul's sums.
---@param call lockstep.FaultCall
---@return integer
function parts.depth(call)
  local shape = call.inputs[1].shape
  return shape[#shape + 1 + inner_axes(call)]
end

--- The matmul of terms `from` up to `to` alone, in f32 or f64.
---@param call lockstep.FaultCall
---@param from integer
---@param to integer
---@return lockstep.FaultTensor
function parts.product(call, from, to)
  local a, b = table.unpack(call.inputs)
  local axis_a, axis_b = inner_axes(call)
  local wide = a.dtype == "f64" and "f64" or "f32"
  return a:slice(axis_a, from, to):cast(wide)
    :apply("matmul", {b:slice(axis_b, from, to):cast(wide)}, call.attrs)
end

return parts
