-- The options of a job, and the optimizers. Defaults are PaddlePaddle's.
local api = require "api"
local groups = require "groups"
local native = require "native"
local schema = require "schema"
local text = require "text"

local limits = native.limits
local boolean, integer = schema.boolean, schema.integer
local positive, record = schema.positive, schema.record

local Optimizer = api.class("Optimizer", "optimizer", "an optimizer such as ls.sgd{lr = 0.01}",
  "What `ls.sgd`, `ls.momentum`, `ls.adam` and `ls.adamw` return.")

function Optimizer.describe(optimizer)
  return optimizer.kind .. text.show(optimizer.settings)
end

local fraction = schema.number("at least 0 and below 1", function(x) return x >= 0 and x < 1 end)
local lr = {"lr",
  schema.either(schema.non_negative,
    schema.list(schema.non_negative, "a list of rates", 1, limits.steps),
    schema.kind("function", "(fun(update: integer): number)", "a function of the update's number")),
  "The learning rate, or one for each applied update, from 1. A list's last rate stays.",
  default = 0.001}
local l2_decay = {"weight_decay", schema.non_negative,
  "Adds this times the weight to the gradient.", default = 0}
local param_groups = {"groups", groups.kind(lr),
  "Parameters with their own `lr` and `weight_decay`."}
local betas = {"betas", schema.list(fraction, "a list of two numbers", 2, 2),
  "The decay of the first and second moment.", default = {0.9, 0.999}}
local eps = {"eps", schema.non_negative, "Added to the denominator.", default = 1e-8}

local function define_optimizer(kind, meaning, settings)
  api.ls.define{kind, meaning,
    takes = {{"settings", settings, default = {}}},
    returns = Optimizer,
    run = function(given) return {kind = kind, settings = given} end}
end

define_optimizer("sgd", "Plain gradient descent.", record("Sgd", {lr, l2_decay, param_groups}))
define_optimizer("momentum", "Gradient descent with a velocity.", record("Momentum", {
  lr, {"momentum", schema.non_negative, "The decay of the velocity.", default = 0.9}, l2_decay,
  param_groups,
}))
define_optimizer("adam", "Adam.", record("Adam", {lr, betas, eps, l2_decay, param_groups}))
define_optimizer("adamw", "Adam with decoupled weight decay.", record("AdamW", {
  lr, betas, eps,
  {"weight_decay", schema.non_negative, "First multiplies the weight by 1 - lr * this.",
    default = 0.01},
  param_groups,
}))

local count = integer(1, (1 << 31) - 1)
local half = schema.dtype_that(function(dtype) return dtype.half end)

local fp8 = record("Fp8", {
  {"scaling", schema.word{"current", "delayed", "block"}, "What a scale comes from: the tensor's "
    .. "own amax, those of earlier steps, or that of each block.", default = "current"},
  {"history", integer(1, limits.steps), "The steps that delayed scaling remembers. Default: 16."},
  {"powers_of_two", boolean, "Round scales down to powers of two. Default: true for blocks."},
  {"exclude", schema.names, "Scope globs whose linear layers stay in 16 bits."},
})

local amp = record("Amp", {
  {"level", schema.word{"O1", "O2"}, "O1 casts at each use; O2 also stores parameters in 16 bits.",
    default = "O1"},
  {"dtype", half, "The 16-bit type.", default = "f16"},
  {"loss_scale", schema.either(positive, record("DynamicScale", {
    {"init", positive, "The first scale.", default = 65536},
    {"grow", positive, "Multiplies the scale after `grow_after` good steps in a row.", default = 2},
    {"grow_after", count, "See `grow`.", default = 2000},
    {"shrink", positive, "Multiplies it after `shrink_after` overflows in a row.", default = 0.5},
    {"shrink_after", count, "See `shrink`.", default = 1},
  })), "A fixed scale, or a dynamic one. With bf16 a dynamic scale stays at `init`."},
  {"promote", schema.either(boolean, schema.word{"activations"}),
    "`true`: Paddle's eager rules. `false`: its static rules. `\"activations\"`: as `true`, but "
    .. "parameters do not vote, as in its auto-parallel pass.", default = true},
  {"white", schema.names, "Op names or scope globs that run in 16 bits."},
  {"black", schema.names, "Op names or scope globs that run in f32."},
  {"cast_params", boolean, "Store parameters in 16 bits. Default: true at O2."},
  {"master_weights", boolean, "Update f32 copies, made before rounding. Default: true at O2."},
  {"master_grad", boolean, "Widen each gradient before it is unscaled.", default = false},
  {"fp8", fp8, "Run the matmuls of linear layers in FP8."},
})

local recompute = record("Recompute", {
  {"blocks", schema.list(schema.either(schema.name, schema.list(schema.name, "a list of names", 1)),
    "a list of block names"), "The blocks to recompute. A nested list is one region."},
  {"segments", count, "Paddle's split of the n top-level blocks: the first `segments - 1` runs of "
    .. "`n // segments` blocks are recomputed."},
  {"preserve_rng", boolean, "Recompute with the random state of the forward pass.", default = true},
})

local plan = {
  {"sync", schema.word{"placement", "buckets", "manual"}, "How gradients are reduced: by "
    .. "placement; in buckets during backward; or no_sync and one fused average after it.",
    default = "placement"},
  {"reduce_dtype", schema.float_dtype, "The type in which gradients are summed across ranks."},
  {"bucket_bytes", integer(1), "The size at which a bucket closes. Default: Paddle's limits."},
  {"uneven", boolean, "Allow axes that the ranks do not divide.", default = false},
  {"sequence", boolean, "Between tensor-parallel layers, split activations on axis 1.",
    default = false},
  {"zero", integer(0, 3), "Across dp, 1 splits optimizer state and masters, 2 gradients too, and "
    .. "3 parameters too.", default = 0},
  {"schedule", schema.word{"1f1b", "gpipe"},
    "The order of a pipeline's micro-batches. Default: `\"1f1b\"`."},
  {"stages", schema.list(integer(1), "a list of numbers of blocks", 1, limits.ranks),
    "The number of top-level blocks in each stage. Default: as even as can be."},
}
for index, axis in ipairs(native.axes()) do
  local meaning = axis.kind:gsub("^.", string.upper) .. "-parallel ranks."
  table.insert(plan, index, {axis.name, integer(1, limits.ranks), meaning, default = 1})
end
local parallel = record("Parallel", plan)

local overflow = record("Overflow", {
  {"step", integer(1, limits.steps), "The step.", required = true},
  {"rank", integer(0, limits.ranks - 1), "The rank.", default = 0},
  {"param", schema.name, "The parameter whose gradient's first element becomes infinite.",
    required = true},
})
local overflows = schema.list(overflow, "a list of such tables", 1)
local is_table = overflows.fits
function overflows.fits(value)
  return is_table(value) and type(value[1]) == "table"
end

local job = record("Job", {
  {"model", schema.kind("function", "fun(m: lockstep.Model): lockstep.Tensor", "a function of m"),
    "Returns the loss."},
  {"steps", integer(1, limits.steps), "Training steps.", default = 1},
  {"dtype", schema.float_dtype, "The type of tensors that name none.", default = "f32"},
  {"seed", integer(), "Mixed with `--seed`, so that `--repeat` always varies it.", default = 0},
  {"optimizer", Optimizer, "Without one, nothing updates."},
  {"frozen", schema.names, "Globs of parameters or blocks that get no gradient and no update."},
  {"clip", record("Clip", {
    {"global_norm", positive, "The limit of the norm of all gradients together."},
    {"tensor_norm", positive, "The limit of each gradient's own norm."},
  }), "Gradient clipping, of one of the two kinds."},
  {"amp", amp, "Mixed precision."},
  {"recompute", recompute, "Free activations and make them again in the backward pass."},
  {"parallel", parallel, "The plan: dp × tp × pp × ep ranks."},
  {"accumulate", schema.either(integer(1, limits.micro_batches),
    schema.list(integer(1), "a list of sizes", 1, limits.micro_batches)),
    "Micro-batches of the global batch: their number, or the rows in each.", default = 1},
  {"overflow", schema.either(overflows, overflow), "Forces a gradient to overflow."},
  {"restart_after", integer(1, limits.steps), "After this step, save all state and load it again."},
  {"expect_fail", schema.either(boolean, schema.string),
    "A deliberately wrong job, or the reason why it is: some judge must fail it.", default = false},
})

return {job = job}
