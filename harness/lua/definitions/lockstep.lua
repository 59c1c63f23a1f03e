---@meta lockstep
-- Written from harness/lua/language by `ninja -C build update-options`.
-- luacheck: ignore

---@class lockstep.CaseOptions
---@field tags? string[] For `--tags`. One tagged `slow` runs only with `--all`.
---@field matrix? table<string, any[]> The case runs once for each combination, which it gets as `p`.
---@field allow? ("nonfinite"|"zero"|"unused")[] Waives rules against an empty pass.
---@field timeout? number Seconds, in place of `--timeout`.

---@class lockstep.InputOptions
---@field dtype? "f64"|"f32"|"f16"|"bf16"|"i64"|"e4m3"|"e5m2" Default: i64 for a source of integers, else the job's `dtype`.
---@field fixed? boolean Draw once, not at each step. Default: false.
---@field grad? boolean Trace its gradient, as `grad/NAME`. Default: false.

---@class lockstep.ParamOptions
---@field dtype? "f64"|"f32"|"f16"|"bf16" Default: the job's `dtype`.
---@field tp? integer The axis that tensor parallelism splits.
---@field frozen? boolean It gets no gradient and no update. Default: false.
---@field experts? boolean Axis 0 counts experts, and `ep` splits it. Default: false.

---@class lockstep.ConstantOptions
---@field dtype? "f64"|"f32"|"f16"|"bf16"|"i64"|"e4m3"|"e5m2" Default: i64 for a source of integers, else the job's `dtype`.
---@field tp? integer The axis that tensor parallelism splits.

---@class lockstep.ReduceOptions
---@field keepdim? boolean Keep the reduced axes, with length 1. Default: false.

---@class lockstep.GeluOptions
---@field approximate? "none"|"tanh" Use erf, or the tanh form. Default: "none".

---@class lockstep.AttentionOptions
---@field causal? boolean Query i sees keys 0 to i. Default: false.
---@field mask? lockstep.Tensor Broadcasts to [batch, heads, queries, keys]. A floating one is added to the scores; one of i64 hides the pairs where it is 0.
---@field scale? number Default: 1 / sqrt(size).

---@class lockstep.NormOptions
---@field eps? number Added to the variance. Default: 1e-05.

---@class lockstep.CrossEntropyOptions
---@field reduction? "mean"|"sum"|"none" One loss, or one per label. The mean is over the labels that count in the whole batch, however it is split. Default: "mean".
---@field ignore_index? integer Labels with this value have no loss and do not count. Default: -100 with `label_smoothing`, else none.
---@field label_smoothing? number The share of the target that is spread over all classes.

---@class lockstep.Custom
---@field forward function Takes the inputs. Returns the output, then tensors to save.
---@field backward function Takes `dy` and the saved tensors. Returns a gradient, or nil, for each input.

---@class lockstep.ParamGroup
---@field params string[] Globs of parameters or blocks. No parameter may be in two groups.
---@field lr? number|number[]|(fun(update: integer): number) Default: the optimizer's.
---@field weight_decay? number Default: the optimizer's.

---@class lockstep.Sgd
---@field lr? number|number[]|(fun(update: integer): number) The learning rate, or one for each applied update, from 1. A list's last rate stays. Default: 0.001.
---@field weight_decay? number Adds this times the weight to the gradient. Default: 0.
---@field groups? lockstep.ParamGroup[] Parameters with their own `lr` and `weight_decay`.

---@class lockstep.Momentum
---@field lr? number|number[]|(fun(update: integer): number) The learning rate, or one for each applied update, from 1. A list's last rate stays. Default: 0.001.
---@field momentum? number The decay of the velocity. Default: 0.9.
---@field weight_decay? number Adds this times the weight to the gradient. Default: 0.
---@field groups? lockstep.ParamGroup[] Parameters with their own `lr` and `weight_decay`.

---@class lockstep.Adam
---@field lr? number|number[]|(fun(update: integer): number) The learning rate, or one for each applied update, from 1. A list's last rate stays. Default: 0.001.
---@field betas? number[] The decay of the first and second moment. Default: {0.9,0.999}.
---@field eps? number Added to the denominator. Default: 1e-08.
---@field weight_decay? number Adds this times the weight to the gradient. Default: 0.
---@field groups? lockstep.ParamGroup[] Parameters with their own `lr` and `weight_decay`.

---@class lockstep.AdamW
---@field lr? number|number[]|(fun(update: integer): number) The learning rate, or one for each applied update, from 1. A list's last rate stays. Default: 0.001.
---@field betas? number[] The decay of the first and second moment. Default: {0.9,0.999}.
---@field eps? number Added to the denominator. Default: 1e-08.
---@field weight_decay? number First multiplies the weight by 1 - lr * this. Default: 0.01.
---@field groups? lockstep.ParamGroup[] Parameters with their own `lr` and `weight_decay`.

---@class lockstep.Fp8
---@field scaling? "current"|"delayed"|"block" What a scale comes from: the tensor's own amax, those of earlier steps, or that of each block. Default: "current".
---@field history? integer The steps that delayed scaling remembers. Default: 16.
---@field powers_of_two? boolean Round scales down to powers of two. Default: true for blocks.
---@field exclude? string[] Scope globs whose linear layers stay in 16 bits.

---@class lockstep.DynamicScale
---@field init? number The first scale. Default: 65536.
---@field grow? number Multiplies the scale after `grow_after` good steps in a row. Default: 2.
---@field grow_after? integer See `grow`. Default: 2000.
---@field shrink? number Multiplies it after `shrink_after` overflows in a row. Default: 0.5.
---@field shrink_after? integer See `shrink`. Default: 1.

---@class lockstep.Amp
---@field level? "O1"|"O2" O1 casts at each use; O2 also stores parameters in 16 bits. Default: "O1".
---@field dtype? "f16"|"bf16" The 16-bit type. Default: "f16".
---@field loss_scale? number|lockstep.DynamicScale A fixed scale, or a dynamic one. With bf16 a dynamic scale stays at `init`.
---@field promote? boolean|"activations" `true`: Paddle's eager rules. `false`: its static rules. `"activations"`: as `true`, but parameters do not vote, as in its auto-parallel pass. Default: true.
---@field white? string[] Op names or scope globs that run in 16 bits.
---@field black? string[] Op names or scope globs that run in f32.
---@field cast_params? boolean Store parameters in 16 bits. Default: true at O2.
---@field master_weights? boolean Update f32 copies, made before rounding. Default: true at O2.
---@field master_grad? boolean Widen each gradient before it is unscaled. Default: false.
---@field fp8? lockstep.Fp8 Run the matmuls of linear layers in FP8.

---@class lockstep.Recompute
---@field blocks? (string|string[])[] The blocks to recompute. A nested list is one region.
---@field segments? integer Paddle's split of the n top-level blocks: the first `segments - 1` runs of `n // segments` blocks are recomputed.
---@field preserve_rng? boolean Recompute with the random state of the forward pass. Default: true.

---@class lockstep.Parallel
---@field dp? integer Data-parallel ranks. Default: 1.
---@field tp? integer Tensor-parallel ranks. Default: 1.
---@field pp? integer Pipeline-parallel ranks. Default: 1.
---@field ep? integer Expert-parallel ranks. Default: 1.
---@field sync? "placement"|"buckets"|"manual" How gradients are reduced: by placement; in buckets during backward; or no_sync and one fused average after it. Default: "placement".
---@field reduce_dtype? "f64"|"f32"|"f16"|"bf16" The type in which gradients are summed across ranks.
---@field bucket_bytes? integer The size at which a bucket closes. Default: Paddle's limits.
---@field uneven? boolean Allow axes that the ranks do not divide. Default: false.
---@field sequence? boolean Between tensor-parallel layers, split activations on axis 1. Default: false.
---@field zero? integer Across dp, 1 splits optimizer state and masters, 2 gradients too, and 3 parameters too. Default: 0.
---@field schedule? "1f1b"|"gpipe" The order of a pipeline's micro-batches. Default: `"1f1b"`.
---@field stages? integer[] The number of top-level blocks in each stage. Default: as even as can be.

---@class lockstep.Overflow
---@field step integer The step.
---@field rank? integer The rank. Default: 0.
---@field param string The parameter whose gradient's first element becomes infinite.

---@class lockstep.Clip
---@field global_norm? number The limit of the norm of all gradients together.
---@field tensor_norm? number The limit of each gradient's own norm.

---@class lockstep.Job
---@field model? fun(m: lockstep.Model): lockstep.Tensor|false Returns the loss.
---@field steps? integer|false Training steps. Default: 1.
---@field dtype? "f64"|"f32"|"f16"|"bf16"|false The type of tensors that name none. Default: "f32".
---@field seed? integer|false Mixed with `--seed`, so that `--repeat` always varies it. Default: 0.
---@field optimizer? lockstep.Optimizer|false Without one, nothing updates.
---@field frozen? string[]|false Globs of parameters or blocks that get no gradient and no update.
---@field clip? lockstep.Clip|false Gradient clipping, of one of the two kinds.
---@field amp? lockstep.Amp|false Mixed precision.
---@field recompute? lockstep.Recompute|false Free activations and make them again in the backward pass.
---@field parallel? lockstep.Parallel|false The plan: dp × tp × pp × ep ranks.
---@field accumulate? integer|integer[]|false Micro-batches of the global batch: their number, or the rows in each. Default: 1.
---@field overflow? lockstep.Overflow[]|lockstep.Overflow|false Forces a gradient to overflow.
---@field restart_after? integer|false After this step, save all state and load it again.
---@field expect_fail? boolean|string A deliberately wrong job, or the reason why it is: some judge must fail it. Default: false.

---@class lockstep.Place
---@field step? integer From 1.
---@field rank? integer From 0. Its tp index counts fastest, then ep, dp and pp.

---@class lockstep.Filter
---@field op? string An op's name, as docs/reference/ops.md lists them.
---@field dtype? "f64"|"f32"|"f16"|"bf16"|"i64"|"u8"|"e4m3"|"e5m2" As in Paddle's op statistics: an optimizer has its parameter's type, any other op that of its first floating input.
---@field phase? "forward"|"recompute"|"backward"|"update" The part of the step.
---@field scope? string A glob for a block. Blocks inside it count too.
---@field multi_precision? boolean Whether an optimizer op updates a master weight.

---@class lockstep.Command
---@field steps? integer Ends the command after this many steps.
---@field env? table<string, string|number> More variables for it.
---@field needs? string[] Python packages; without one, the case is unsupported.

---@class lockstep.Tolerance
---@field rtol? number Relative to b. Default: 0.
---@field atol? number Absolute. Default: 0.

---@class lockstep.KernelsOptions
---@field features? boolean Also list the ops that a device has only if it names them, such as attention. Default: false.
---@field fp8? boolean List the kernels and types of FP8, and not the others. Default: false.

---@class lockstep.Kernel
---@field name? string An op, or a form of one: `cast to f16`, `all_reduce on 3 ranks`.
---@field op? string As docs/reference/ops.md lists them.
---@field dtypes? ("f64"|"f32"|"f16"|"bf16"|"i64"|"u8"|"e4m3"|"e5m2")[] The types that it takes.
---@field collective? boolean Whether it runs on a group of ranks.
---@field axes? integer How many lengths `t:kernel_at` can set; 0 for an op on scalars.
---@field unary? boolean Whether it applies a function of one number to each element.

---@class lockstep.KernelOptions
---@field draws? integer Sets of inputs for each call; all but the first hold special values. Default: 4.

---@class lockstep.SweepOptions
---@field up_to? integer The last octave starts at or below this. Default: 2097152.
---@field beside? integer The most that the other axes come to, beside a long one. Default: 4.

---@class lockstep.KernelAtOptions
---@field pattern? "mask"|"infinity"|"zero"|"minus_zero"|"lowest"|"largest"|"subnormal"|"nan"|"raised"|"lowered"|"loud_end" Special values to lay into the inputs.
---@field calls? integer The most settings of the op to try; the seed picks them. Default: 1000.

---@class lockstep.Probe
---@field dtype "f64"|"f32"|"f16"|"bf16" Of the operands and the result.
---@field m integer Rows of the result.
---@field n integer Columns of the result.
---@field k integer[]|integer Terms in each sum; a list tries each.
---@field transpose_a? boolean The left operand is stored as [k, m]. Default: false.
---@field transpose_b? boolean The right operand is stored as [n, k]. Default: false.

---@class lockstep.Product
---@field dtype "f64"|"f32"|"f16"|"bf16"|"e4m3"|"e5m2" Of the operands and the result; in FP8, of the left operand, beside a right one of e4m3.
---@field m integer Rows of the result.
---@field n integer Columns of the result.
---@field k integer Terms in each sum.
---@field transpose_a? boolean The left operand is stored as [k, m]. Default: false.
---@field transpose_b? boolean The right operand is stored as [n, k]. Default: false.
---@field numbers? "exact"|"normal"|"heavy-tailed"|"positive"|"equal"|"one-large"|"halves"|"alternating" `exact` sums have one right result; the others are held to the audit's bound. Default: "exact".
---@field exponents? integer[] The largest numbers of the two operands are near 2 to these powers, as far as the type allows without overflow or underflow. Default: {0,0}.
---@field repeats? integer Runs on the same operands, which must give the same bits. Default: 2.
---@field result? "f32"|"bf16" The type of an FP8 product's result. Default: bf16.
---@field scales? "tensors"|"lines"|"squares" In FP8, what has a scale: each operand; each 128 terms of a line; or in the right operand, of 128 lines. Default: tensors.

---@class lockstep.Adder
---@field bits? integer Fraction bits kept below the largest term, up to 27.
---@field span? integer With fewer than 23, the products after which the sum moves to a wider one, if up to 1,024 do.

---@class lockstep.Device
---@field gpu? boolean Whether it is a GPU. A framework never counts as one.
---@field simulated? boolean Whether a slow model of some hardware does the work.
---@field memory? integer Bytes that are free on its smallest card, or on the host.
---@field host_memory? integer Bytes that are free on the host.

---@class lockstep.LinearOptions
---@field bias? boolean Whether there is a bias. Default: true.
---@field init? lockstep.Source The source of the weight. Default: `ls.xavier()`.
---@field frozen? boolean Its parameters are not trained. Default: false.
---@field tp? "column"|"row" Tensor parallelism splits the outputs, or the inputs.

---@class lockstep.EmbeddingOptions
---@field init? lockstep.Source The source of the weight. Default: `ls.xavier()`.
---@field frozen? boolean Its parameters are not trained. Default: false.
---@field tp? "column"|"row" Tensor parallelism splits the width, or the vocabulary.

---@class lockstep.NormLayerOptions
---@field eps? number Added under the root. Default: 1e-05.
---@field frozen? boolean Its parameters are not trained. Default: false.

---@class lockstep.RouteOptions
---@field normalize? boolean Divide a token's k scores by their sum. Default: false.

---@class lockstep.FaultFilter
---@field kind? string|string[] An op's name, or several.
---@field name? string A glob for `op.name`.
---@field phase? "forward"|"recompute"|"backward"|"update" The part of the step.
---@field micro? integer The micro-batch.
---@field over? "dp"|"tp"|"pp"|"ep" A collective's axis of the mesh.

---@class lockstep.Fault
---@field title string What goes wrong, in one line.
---@field source? string The address of its public report.
---@field tags? string[] Cases with the most of these tags are tried first.
---@field rewrite? fun(program: lockstep.FaultProgram) Gets each rank's training step, in the order of the ranks.
---@field restore? fun(program: lockstep.FaultProgram) Gets each rank's program that loads a checkpoint.
---@field ops? table<string, fun(call: lockstep.FaultCall)> Each function is called after the device has run that op.

--- What `require "lockstep"` returns.
---@class lockstep.Library
---@field nn lockstep.Layers Layers.
local Library = {}

--- Declares a case. `options` may be left out.
---@param name string
---@param options? lockstep.CaseOptions|fun(t: lockstep.Test, p: table<string, any>)
---@param body? fun(t: lockstep.Test, p: table<string, any>)
function Library.case(name, options, body) end

--- Normally distributed.
---@param mean? number
---@param std? number
---@return lockstep.Source
function Library.normal(mean, std) end

--- Uniform between `lo` and `hi`.
---@param lo? number
---@param hi? number
---@return lockstep.Source
function Library.uniform(lo, hi) end

--- Uniform i64 from `lo` to `hi - 1`.
---@param lo integer
---@param hi integer
---@return lockstep.Source
function Library.integers(lo, hi) end

--- Uniform within ±sqrt(6 / (fan in + fan out)).
---@return lockstep.Source
function Library.xavier() end

--- The same value everywhere.
---@param value number
---@return lockstep.Source
function Library.fill(value) end

--- A tensor of a safetensors file. A relative path starts at the case's folder.
---@param path string
---@param key string
---@return lockstep.Source
function Library.file(path, key) end

--- For a function that makes models: `defaults`, with what is `given` in their place. A key that has no default is an error; `false` is a default of any type.
---@param given? any
---@param defaults table
---@return table
function Library.settings(given, defaults) end

--- The matrix product. Leading axes broadcast; a vector counts as a row or column.
---@param a lockstep.Tensor
---@param b lockstep.Tensor
---@return lockstep.Tensor
function Library.matmul(a, b) end

--- x, rounded to a floating type. An FP8 tensor can only be moved, or cast again.
---@param x lockstep.Tensor
---@param dtype "f64"|"f32"|"f16"|"bf16"|"e4m3"|"e5m2"
---@return lockstep.Tensor
function Library.cast(x, dtype) end

--- The sum over one axis, or over all.
---@param x lockstep.Tensor
---@param axis? integer
---@param options? lockstep.ReduceOptions
---@return lockstep.Tensor
function Library.sum(x, axis, options) end

--- The mean over one axis, or over all.
---@param x lockstep.Tensor
---@param axis? integer
---@param options? lockstep.ReduceOptions
---@return lockstep.Tensor
function Library.mean(x, axis, options) end

--- The square root.
---@param x lockstep.Tensor
---@return lockstep.Tensor
function Library.sqrt(x) end

--- 1 / sqrt(x).
---@param x lockstep.Tensor
---@return lockstep.Tensor
function Library.rsqrt(x) end

--- The exponential.
---@param x lockstep.Tensor
---@return lockstep.Tensor
function Library.exp(x) end

--- The natural logarithm.
---@param x lockstep.Tensor
---@return lockstep.Tensor
function Library.log(x) end

--- max(x, 0).
---@param x lockstep.Tensor
---@return lockstep.Tensor
function Library.relu(x) end

--- The hyperbolic tangent.
---@param x lockstep.Tensor
---@return lockstep.Tensor
function Library.tanh(x) end

--- 1 / (1 + exp(-x)).
---@param x lockstep.Tensor
---@return lockstep.Tensor
function Library.sigmoid(x) end

--- The sine.
---@param x lockstep.Tensor
---@return lockstep.Tensor
function Library.sin(x) end

--- The cosine.
---@param x lockstep.Tensor
---@return lockstep.Tensor
function Library.cos(x) end

--- x itself, but no gradient flows back.
---@param x lockstep.Tensor
---@return lockstep.Tensor
function Library.detach(x) end

--- x times the normal distribution function of x.
---@param x lockstep.Tensor
---@param options? lockstep.GeluOptions
---@return lockstep.Tensor
function Library.gelu(x, options) end

--- Softmax on the last axis, which is the only one that `axis` may name.
---@param x lockstep.Tensor
---@param axis? integer
---@return lockstep.Tensor
function Library.softmax(x, axis) end

--- softmax(scale * q kᵀ + mask) v as one op, on [batch, heads, tokens, size]. k and v may have fewer heads. A query that sees no key gives zeros.
---@param q lockstep.Tensor
---@param k lockstep.Tensor
---@param v lockstep.Tensor
---@param options? lockstep.AttentionOptions
---@return lockstep.Tensor
function Library.attention(q, k, v, options) end

--- 1 at the k largest of the last axis, and 0 elsewhere. Among equals the first wins. No gradient flows through it.
---@param x lockstep.Tensor
---@param k integer
---@return lockstep.Tensor
function Library.top_k_mask(x, k) end

--- Normalises the last axis, then multiplies by `gain` and adds `bias`.
---@param x lockstep.Tensor
---@param gain lockstep.Tensor
---@param bias lockstep.Tensor
---@param options? lockstep.NormOptions
---@return lockstep.Tensor
function Library.layer_norm(x, gain, bias, options) end

--- Zeroes each element with probability p, and divides the others by 1 - p.
---@param x lockstep.Tensor
---@param p number
---@return lockstep.Tensor
function Library.dropout(x, p) end

--- The rows of `table` that `ids` name.
---@param table lockstep.Tensor
---@param ids lockstep.Tensor
---@return lockstep.Tensor
function Library.embedding(table, ids) end

--- The mean of (x - y)².
---@param x lockstep.Tensor
---@param y lockstep.Tensor
---@return lockstep.Tensor
function Library.mse(x, y) end

--- -log softmax(logits)[label], with classes on the last axis.
---@param logits lockstep.Tensor
---@param labels lockstep.Tensor
---@param options? lockstep.CrossEntropyOptions
---@return lockstep.Tensor
function Library.cross_entropy(logits, labels, options) end

--- sum(x * weight) / sum(weight), for tensors of one shape.
---@param x lockstep.Tensor
---@param weight lockstep.Tensor
---@return lockstep.Tensor
function Library.weighted_mean(x, weight) end

--- The same elements in another shape. One length may be -1, to be worked out.
---@param x lockstep.Tensor
---@param shape integer[]
---@return lockstep.Tensor
function Library.reshape(x, shape) end

--- x, broadcast to a shape. A length of -1 keeps x's.
---@param x lockstep.Tensor
---@param shape integer[]
---@return lockstep.Tensor
function Library.expand(x, shape) end

--- Whole copies of x, so many along each of its last axes. It is PyTorch's `repeat`, and also `ls["repeat"]`, since Lua reserves that word.
---@param x lockstep.Tensor
---@param counts integer[]
---@return lockstep.Tensor
function Library.tile(x, counts) end

--- Each place along an axis, `times` in a row.
---@param x lockstep.Tensor
---@param times integer
---@param axis integer
---@return lockstep.Tensor
function Library.repeat_interleave(x, times, axis) end

--- Swaps two axes.
---@param x lockstep.Tensor
---@param a integer
---@param b integer
---@return lockstep.Tensor
function Library.transpose(x, a, b) end

--- Elements `from` to `to - 1` of an axis. Negative places count from its end.
---@param x lockstep.Tensor
---@param axis integer
---@param from integer
---@param to integer
---@return lockstep.Tensor
function Library.slice(x, axis, from, to) end

--- Joins tensors along an axis.
---@param list lockstep.Tensor[]
---@param axis integer
---@return lockstep.Tensor
function Library.concat(list, axis) end

--- Returns a function with a gradient of your own. AMP covers both parts.
---@param functions lockstep.Custom
---@return function
function Library.custom(functions) end

--- Plain gradient descent.
---@param settings? lockstep.Sgd
---@return lockstep.Optimizer
function Library.sgd(settings) end

--- Gradient descent with a velocity.
---@param settings? lockstep.Momentum
---@return lockstep.Optimizer
function Library.momentum(settings) end

--- Adam.
---@param settings? lockstep.Adam
---@return lockstep.Optimizer
function Library.adam(settings) end

--- Adam with decoupled weight decay.
---@param settings? lockstep.AdamW
---@return lockstep.Optimizer
function Library.adamw(settings) end

--- Every kernel in the op table, for making a case of each.
---@param options? lockstep.KernelsOptions
---@return lockstep.Kernel[]
function Library.kernels(options) end

--- Declares the [fault](../faults.md) of a fault's file. Unstable.
---@param fault lockstep.Fault
function Library.fault(fault) end

--- Draws depend only on seed, name, step and index. They are made in f32, then converted.
---@class lockstep.Source
local Source = {}

--- A value in a model. `+ - * /` and unary `-` broadcast. A number or an i64 tensor takes the other side's floating type, or else the job's.
---@class lockstep.Tensor
---@operator unm: lockstep.Tensor
---@operator add(lockstep.Tensor|number): lockstep.Tensor
---@operator div(lockstep.Tensor|number): lockstep.Tensor
---@operator mul(lockstep.Tensor|number): lockstep.Tensor
---@operator sub(lockstep.Tensor|number): lockstep.Tensor
local Tensor = {}

--- Puts x into the trace as `value/NAME`, and returns it.
---@param name string
---@return lockstep.Tensor
function Tensor:as(name) end

--- The global length of an axis.
---@param axis integer
---@return integer
function Tensor:size(axis) end

--- The global lengths of all axes.
---@return integer[]
function Tensor:shape() end

--- The argument of a model. Shapes are global: a job means the same mathematics under every plan.
---@class lockstep.Model
local Model = {}

--- Split on axis 0 by `dp` and `accumulate`.
---@param name string
---@param shape integer[]
---@param source lockstep.Source|number[]
---@param options? lockstep.InputOptions
---@return lockstep.Tensor
function Model:input(name, shape, source, options) end

--- A tensor that is trained.
---@param name string
---@param shape integer[]
---@param source lockstep.Source|number[]
---@param options? lockstep.ParamOptions
---@return lockstep.Tensor
function Model:param(name, shape, source, options) end

--- Never trained, and the same in every step: masks, rotary tables.
---@param name string
---@param shape integer[]
---@param source lockstep.Source|number[]
---@param options? lockstep.ConstantOptions
---@return lockstep.Tensor
function Model:constant(name, shape, source, options) end

--- Returns `fn(...)`. A scope that can be recomputed; names inside get the prefix `name.`
---@param name string
---@param fn function
---@param ... any
---@return any
function Model:block(name, fn, ...) end

--- What `ls.sgd`, `ls.momentum`, `ls.adam` and `ls.adamw` return.
---@class lockstep.Optimizer
local Optimizer = {}

--- The first argument of a case.
---@class lockstep.Test
---@field seed integer The seed of this run of the case.
local Test = {}

--- Runs a job and judges it against the reference. Overrides replace whole top-level keys; `false` removes one.
---@param job lockstep.Job
---@param overrides? lockstep.Job
---@return lockstep.Run
function Test:train(job, overrides) end

--- Forward only. The tensor that the model returns, of any shape, is `out`.
---@param model function
---@param job? lockstep.Job
---@return lockstep.Run
function Test:eval(model, job) end

--- The job's program, for counting. Unsupported on a framework.
---@param job lockstep.Job
---@param overrides? lockstep.Job
---@return lockstep.Program
function Test:compile(job, overrides) end

--- For a case that generates its jobs: Lua text that a failure from here on prints, so that the reader can save it as a case of its own.
---@param text string
function Test:reproduce_with(text) end

--- Names a command by its words. `python` is `$LOCKSTEP_PYTHON` where that is set, and a `.py` file in the case's folder is found there.
---@param command lockstep.Command|(string|number)[]
---@return lockstep.Script
function Test:script(command) end

--- Every op of the script is right, as `lockstep watch` judges it.
---@param script lockstep.Script
function Test:watch(script) end

--- The tensors are equal bit for bit.
---@param a lockstep.Run
---@param b lockstep.Run
---@param globs? string[]|string
function Test:identical(a, b, globs) end

--- Some bit differs; under each glob, where globs are given.
---@param a lockstep.Run
---@param b lockstep.Run
---@param globs? string[]|string
function Test:differs(a, b, globs) end

--- Both pass their judges, share inputs and initial weights, and from each of a's states one f64 step of both jobs agrees. Of two scripts: `lockstep compare` finds only rounding between them.
---@param a lockstep.Run|lockstep.Script
---@param b lockstep.Run|lockstep.Script
---@param globs? string[]|string
function Test:equivalent(a, b, globs) end

--- For ports: abs(a - b) <= atol + rtol * abs(b). NaN fails; equal infinities pass.
---@param a lockstep.Run
---@param b lockstep.Run
---@param tolerance lockstep.Tolerance
---@param globs? string[]|string
function Test:close(a, b, tolerance, globs) end

--- Two Lua values, or tables of them, are equal. Any NaN equals any other.
---@param got? any
---@param want? any
---@param message? string
function Test:equal(got, want, message) end

--- The condition is neither false nor nil. 0, which is true, is refused.
---@param condition? any
---@param message? any
function Test:check(condition, message) end

--- `fn` raises an error, or fails an assertion, whose message contains `text`.
---@param text string
---@param fn function
function Test:raises(text, fn) end

--- Audits a kernel on every call that the op table offers for it, and probes it if it is a matmul or a collective.
---@param name string
---@param dtype "f64"|"f32"|"f16"|"bf16"|"i64"|"u8"|"e4m3"|"e5m2"
---@param options? lockstep.KernelOptions
function Test:kernel(name, dtype, options) end

--- Audits a unary kernel on every value of 16 or 8 bits; a cast from a wider type to those, on every tie and its two neighbours.
---@param name string
---@param dtype "f64"|"f32"|"f16"|"bf16"|"e4m3"|"e5m2"
function Test:every_input(name, dtype) end

--- Audits a kernel on special values as training lays them out: prefixes, blocks and whole rows of infinities, zeros and extremes, NaN payloads, and rows that share a large offset.
---@param name string
---@param dtype "f64"|"f32"|"f16"|"bf16"|"i64"|"u8"|"e4m3"|"e5m2"
function Test:patterns(name, dtype) end

--- Audits a kernel with each of its axes, by itself, at an aligned, a just-past-aligned and an odd length from every octave; then at shapes with several long axes.
---@param name string
---@param dtype "f64"|"f32"|"f16"|"bf16"|"i64"|"u8"|"e4m3"|"e5m2"
---@param options? lockstep.SweepOptions
function Test:sweep(name, dtype, options) end

--- Audits every element of a kernel at one shape. The lengths are rows and columns for most ops; m, n, k and batches for a matmul; and the table's rows, its width and the number of ids for an embedding.
---@param name string
---@param dtype "f64"|"f32"|"f16"|"bf16"|"i64"|"u8"|"e4m3"|"e5m2"
---@param lengths integer[]
---@param options? lockstep.KernelAtOptions
function Test:kernel_at(name, dtype, lengths, options) end

--- A matmul is exact on numbers whose sums are exact in any order.
---@param shape lockstep.Probe
function Test:probe(shape) end

--- Checks every element of a matmul of any size, on the device.
---@param shape lockstep.Product
function Test:product(shape) end

--- Measures the adder that sums a type's products. The device's liberties must allow for one that is narrower than f32's.
---@param dtype "f32"|"f16"|"bf16"|"e4m3"|"e5m2"
---@return lockstep.Adder
function Test:adder(dtype) end

--- What the case runs on, for choosing sizes.
---@return lockstep.Device
function Test:device() end

--- A judged run. Its tensors are global, and assertions on it cover every step.
---@class lockstep.Run
local Run = {}

--- A view of one step, one rank, or both. It can be used as a run.
---@param place lockstep.Place
---@return lockstep.Run
function Run:at(place) end

--- A tensor of the last step, or of the view's, as a flat row-major list.
---@param name string
---@return number[]
function Run:values(name) end

--- The L2 norm of all tensors under a glob together, at the view's last step.
---@param glob string
---@return number
function Run:norm(glob) end

--- The measured peak of live tensors, on the view's rank or the fullest.
---@return integer
function Run:peak_bytes() end

--- How many such ops rank 0 executed, over the view's steps. In a pipeline, the first rank of each stage counts.
---@param filter? lockstep.Filter
---@return integer
function Run:count(filter) end

--- One training step of rank 0, after every pass.
---@class lockstep.Program
local Program = {}

--- How many such ops the program has.
---@param filter? lockstep.Filter
---@return integer
function Program:count(filter) end

--- A command that trains with PyTorch. `t:equivalent` and `t:watch` run it.
---@class lockstep.Script
local Script = {}

--- Layers. Each with parameters is a block.
---@class lockstep.Layers
local Layers = {}

--- matmul(x, weight) + bias. The weight is [in, out]; the bias starts at 0.
---@param m lockstep.Model
---@param name string
---@param x lockstep.Tensor
---@param out integer
---@param options? lockstep.LinearOptions
---@return lockstep.Tensor
function Layers.linear(m, name, x, out, options) end

--- Looks ids up in a table of shape [count, width].
---@param m lockstep.Model
---@param name string
---@param ids lockstep.Tensor
---@param count integer
---@param width integer
---@param options? lockstep.EmbeddingOptions
---@return lockstep.Tensor
function Layers.embedding(m, name, ids, count, width, options) end

--- ls.layer_norm with a gain that starts at 1 and a bias that starts at 0.
---@param m lockstep.Model
---@param name string
---@param x lockstep.Tensor
---@param options? lockstep.NormLayerOptions
---@return lockstep.Tensor
function Layers.layer_norm(m, name, x, options) end

--- x / sqrt(mean(x²) + eps) on the last axis, times a gain that starts at 1.
---@param m lockstep.Model
---@param name string
---@param x lockstep.Tensor
---@param options? lockstep.NormLayerOptions
---@return lockstep.Tensor
function Layers.rms_norm(m, name, x, options) end

--- x * sigmoid(x).
---@param x lockstep.Tensor
---@return lockstep.Tensor
function Layers.silu(x) end

--- [batch, length, heads * width] to [batch, heads, length, width].
---@param x lockstep.Tensor
---@param heads integer
---@return lockstep.Tensor
function Layers.split_heads(x, heads) end

--- The reverse of `split_heads`.
---@param x lockstep.Tensor
---@return lockstep.Tensor
function Layers.merge_heads(x) end

--- softmax(q kᵀ / sqrt(width) + mask) v on the last two axes, unfused. See `ls.attention`.
---@param q lockstep.Tensor
---@param k lockstep.Tensor
---@param v lockstep.Tensor
---@param mask? lockstep.Tensor
---@return lockstep.Tensor
function Layers.scaled_dot_product_attention(q, k, v, mask) end

--- A [mixture of experts](../parallel.md#experts). Sends each token of x[.., width] to the k experts with its highest scores[.., count], and adds their results, each times its score.
---@param x lockstep.Tensor
---@param scores lockstep.Tensor
---@param k integer
---@param experts fun(x: lockstep.Tensor): lockstep.Tensor
---@param options? lockstep.RouteOptions
---@return lockstep.Tensor
function Layers.route(x, scores, k, experts, options) end

--- An op that the device has just run, as a fault sees it. Unstable.
---@class lockstep.FaultCall
---@field step integer From 1; 0 outside a job.
---@field rank integer For a collective, that of its first member.
---@field attrs table<string, any> The op's attributes, by name.
---@field inputs lockstep.FaultTensor[] For a collective, one for each member.
---@field outputs lockstep.FaultTensor[] What the device gave.
---@field stale lockstep.FaultTensor[] What the outputs' memory held before.
local FaultCall = {}

--- Makes the device give this in place of an output, counted from 1.
---@param output integer
---@param data lockstep.FaultTensor
function FaultCall:give(output, data) end

--- A tensor of a call, or one made from it with the exact kernels. `+ - * /` work. Unstable.
---@class lockstep.FaultTensor
---@field dtype "f64"|"f32"|"f16"|"bf16"|"i64"|"u8"|"e4m3"|"e5m2" Its element type.
---@field shape integer[] Its lengths on this rank.
---@operator add(lockstep.FaultTensor|number): lockstep.FaultTensor
---@operator sub(lockstep.FaultTensor|number): lockstep.FaultTensor
---@operator mul(lockstep.FaultTensor|number): lockstep.FaultTensor
---@operator div(lockstep.FaultTensor|number): lockstep.FaultTensor
local FaultTensor = {}

--- The first output of [an op](ops.md) on this and the other inputs. `attrs` may also give the result's `dtype` and `shape`.
---@param op string
---@param others? lockstep.FaultTensor[]
---@param attrs? table<string, any>
---@return lockstep.FaultTensor
function FaultTensor:apply(op, others, attrs) end

--- Rounded to each of the types in turn.
---@param dtype "f64"|"f32"|"f16"|"bf16"|"i64"|"u8"|"e4m3"|"e5m2"
---@param then_dtype? "f64"|"f32"|"f16"|"bf16"|"i64"|"u8"|"e4m3"|"e5m2"
---@return lockstep.FaultTensor
function FaultTensor:cast(dtype, then_dtype) end

--- Positions from `from` up to `to`, without it, on an axis.
---@param axis integer
---@param from integer
---@param to integer
---@return lockstep.FaultTensor
function FaultTensor:slice(axis, from, to) end

--- One of the same type and shape that holds one number.
---@param value number
---@return lockstep.FaultTensor
function FaultTensor:filled(value) end

--- Its elements, as a flat row-major list: all, or `count` of them from element `first`.
---@param first? integer
---@param count? integer
---@return number[]
function FaultTensor:values(first, count) end

--- One of the same type and shape that holds these numbers, rounded. With `first`, they replace only the elements from there on.
---@param values number[]
---@param first? integer
---@return lockstep.FaultTensor
function FaultTensor:with_values(values, first) end

--- As `values`, with each element's bits as an integer. A NaN shows its sign and payload.
---@param first? integer
---@param count? integer
---@return integer[]
function FaultTensor:bits(first, count) end

--- As `with_values`, from bits.
---@param bits integer[]
---@param first? integer
---@return lockstep.FaultTensor
function FaultTensor:with_bits(bits, first) end

--- One rank's program, as a fault sees it. `lockstep explain` prints one. Unstable.
---@class lockstep.FaultProgram
---@field rank integer Its tp index counts fastest, then ep, dp and pp.
---@field dp integer The job's.
---@field tp integer The job's.
---@field pp integer The job's.
---@field ep integer The job's.
---@field micro_batches integer The job's.
---@field sync string The job's.
---@field zero integer The job's, or 0.
---@field sequence boolean The job's.
---@field half string AMP's type; nil without AMP.
local FaultProgram = {}

--- The ops that pass the filter, in the order in which they run.
---@param filter? lockstep.FaultFilter
---@return lockstep.FaultOp[]
function FaultProgram:find(filter) end

--- Keeps a value for the next step. No judge sees it.
---@param key string
---@param value lockstep.FaultValue
function FaultProgram:remember(key, value) end

--- What the step before remembered, or zeros, of the type of `like`.
---@param key string
---@param like lockstep.FaultValue
---@return lockstep.FaultValue
function FaultProgram:recall(key, like) end

--- An op of that program. Unstable.
---@class lockstep.FaultOp
---@field kind string As [ops.md](ops.md) names it.
---@field name string Of a feed or fetch; of the parameter, for an op of its update; or nil.
---@field phase "forward"|"recompute"|"backward"|"update" The part of the step.
---@field scope string Its blocks, joined by dots.
---@field micro integer The micro-batch, from 0.
---@field over "dp"|"tp"|"pp"|"ep" A collective's axis of the mesh; or nil.
---@field attrs table<string, any> Its attributes, by name.
---@field inputs lockstep.FaultValue[] From 1.
---@field outputs lockstep.FaultValue[] From 1.
local FaultOp = {}

--- New ops go just before this one.
function FaultOp:before() end

--- New ops go just after this one.
function FaultOp:after() end

--- Moves it to where new ops go.
function FaultOp:move() end

--- Changes attributes, or its `name`.
---@param attrs table<string, any>
function FaultOp:set(attrs) end

--- Makes it read another value, or what a function makes of the old one.
---@param input integer
---@param new lockstep.FaultValue|fun(x: lockstep.FaultValue): lockstep.FaultValue
function FaultOp:change_input(input, new) end

--- Removes it. Whatever read its first output reads one of its inputs.
---@param input? integer
function FaultOp:bypass(input) end

--- A value of that program. `+ - * /` and the calls that make a value add ops. Unstable.
---@class lockstep.FaultValue
---@field dtype "f64"|"f32"|"f16"|"bf16"|"i64"|"u8"|"e4m3"|"e5m2" Its element type.
---@field shape integer[] Its lengths on this rank.
---@field producer lockstep.FaultOp The op that writes it.
---@field split_dp boolean Whether each dp rank has only a part.
---@field split_tp boolean Whether each tp rank has only a part.
---@field split_pp boolean Whether each pp rank has only a part.
---@field split_ep boolean Whether each ep rank has only a part.
---@operator add(lockstep.FaultValue|number): lockstep.FaultValue
---@operator sub(lockstep.FaultValue|number): lockstep.FaultValue
---@operator mul(lockstep.FaultValue|number): lockstep.FaultValue
---@operator div(lockstep.FaultValue|number): lockstep.FaultValue
local FaultValue = {}

--- The first output of [an op](ops.md) on this and the other inputs. `attrs` may also give the result's `dtype` and `shape`.
---@param op string
---@param others? lockstep.FaultValue[]
---@param attrs? table<string, any>
---@return lockstep.FaultValue
function FaultValue:apply(op, others, attrs) end

--- Rounded to each of the types in turn.
---@param dtype "f64"|"f32"|"f16"|"bf16"|"i64"|"u8"|"e4m3"|"e5m2"
---@param then_dtype? "f64"|"f32"|"f16"|"bf16"|"i64"|"u8"|"e4m3"|"e5m2"
---@return lockstep.FaultValue
function FaultValue:cast(dtype, then_dtype) end

--- Positions from `from` up to `to`, without it, on an axis.
---@param axis integer
---@param from integer
---@param to integer
---@return lockstep.FaultValue
function FaultValue:slice(axis, from, to) end

--- One of the same type and shape that holds one number.
---@param value number
---@return lockstep.FaultValue
function FaultValue:filled(value) end

--- The ops that read it.
---@return lockstep.FaultOp[]
function FaultValue:readers() end

--- Makes all its readers read what a function makes of it.
---@param new fun(x: lockstep.FaultValue): lockstep.FaultValue
function FaultValue:replace(new) end

return Library
