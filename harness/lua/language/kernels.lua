-- Calls that try a device's kernels one at a time, outside any job.
local api = require "api"
local native = require "native"
local outcome = require "outcome"
local schema = require "schema"
local text = require "text"

local Test = require("runs").Test

local patterns, data_kinds = native.kernel_words()
local length = schema.integer(1, 1 << 36)

local forms -- one for each kernel and dtype; made when first needed

local function all_forms()
  forms = forms or outcome.need(native.kernels())
  return forms
end

api.ls.define{"kernels", "Every kernel in the op table, for making a case of each.",
  takes = {{"options", default = {}, schema.record("KernelsOptions", {
    {"features", schema.boolean, "Also list the ops that a device has only if it names them, such "
      .. "as attention.", default = false},
    {"fp8", schema.boolean, "List the kernels and types of FP8, and not the others.",
      default = false},
  })}},
  returns = schema.list(schema.record("Kernel", {
    {"name", schema.name, "An op, or a form of one: `cast to f16`, `all_reduce on 3 ranks`."},
    {"op", schema.name, "As docs/reference/ops.md lists them."},
    {"dtypes", schema.list(schema.any_dtype), "The types that it takes."},
    {"collective", schema.boolean, "Whether it runs on a group of ranks."},
    {"axes", schema.integer(), "How many lengths `t:kernel_at` can set; 0 for an op on scalars."},
    {"unary", schema.boolean, "Whether it applies a function of one number to each element."},
  })),
  run = function(options)
    local list, by_name = {}, {}
    for _, form in ipairs(all_forms()) do
      local wanted = form.fp8 == options.fp8 and (form.fp8 or options.features or not form.feature)
      if wanted and not by_name[form.name] then
        list[#list + 1] = {
          name = form.name, op = form.op, dtypes = {}, collective = form.collective,
          unary = form.unary, axes = form.axes,
        }
        by_name[form.name] = list[#list]
      end
      if wanted then table.insert(by_name[form.name].dtypes, form.dtype) end
    end
    return list
  end}

local function find(call, name, dtype)
  local names = {}
  for _, form in ipairs(all_forms()) do
    if form.name == name and form.dtype == dtype then return form end
    names[form.name] = true
  end
  if names[name] then outcome.mistake("t:%s: %s does not take %s", call, name, dtype) end
  outcome.mistake("t:%s: there is no kernel %s%s", call, text.show(name),
    text.suggest(name, text.sorted_keys(names)))
end

local function try_op(call, name, op, dtype, request)
  request.call, request.name, request.dtype = call, name, dtype
  request.op, request.source = op, native.where()
  local _, failure, bits, span = outcome.need(native.try_kernel(request))
  outcome.asserted(failure)
  return bits, span
end

local function try(call, name, dtype, request)
  try_op(call, name, find(call, name, dtype).op, dtype, request)
end

local IS_FP8 = {}
for _, dtype in ipairs(native.dtypes()) do IS_FP8[dtype.name] = dtype.fp8 end

local function try_matmul(call, dtype, request)
  local op = IS_FP8[dtype] and "scaled_matmul" or "matmul"
  return try_op(call, op, op, dtype, request)
end

Test.define{"kernel", "Audits a kernel on every call that the op table offers for it, and probes "
    .. "it if it is a matmul or a collective.",
  takes = {{"name", schema.name}, {"dtype", schema.any_dtype},
    {"options", default = {}, schema.record("KernelOptions", {
      {"draws", schema.integer(1, 100000),
        "Sets of inputs for each call; all but the first hold special values.", default = 4},
    })}},
  run = function(_, name, dtype, options) try("kernel", name, dtype, options) end}

Test.define{"every_input", "Audits a unary kernel on every value of 16 or 8 bits; a cast from a "
    .. "wider type to those, on every tie and its two neighbours.",
  takes = {{"name", schema.name}, {"dtype", schema.float_or_fp8}},
  run = function(_, name, dtype)
    local form = find("every_input", name, dtype)
    if not form.unary then outcome.mistake("t:every_input: %s is not unary", name) end
    try("every_input", name, dtype, {})
  end}

Test.define{"patterns", "Audits a kernel on special values as training lays them out: prefixes, "
    .. "blocks and whole rows of infinities, zeros and extremes, NaN payloads, and rows that "
    .. "share a large offset.",
  takes = {{"name", schema.name}, {"dtype", schema.any_dtype}},
  run = function(_, name, dtype) try("patterns", name, dtype, {}) end}

Test.define{"sweep", "Audits a kernel with each of its axes, by itself, at an aligned, a "
    .. "just-past-aligned and an odd length from every octave; then at shapes with several long "
    .. "axes.",
  takes = {{"name", schema.name}, {"dtype", schema.any_dtype},
    {"options", default = {}, schema.record("SweepOptions", {
      {"up_to", length, "The last octave starts at or below this.", default = 1 << 21},
      {"beside", length, "The most that the other axes come to, beside a long one.", default = 4},
    })}},
  run = function(_, name, dtype, options) try("sweep", name, dtype, options) end}

Test.define{"kernel_at", "Audits every element of a kernel at one shape. The lengths are rows and "
    .. "columns for most ops; m, n, k and batches for a matmul; and the table's rows, its width "
    .. "and the number of ids for an embedding.",
  takes = {{"name", schema.name}, {"dtype", schema.any_dtype},
    {"lengths", schema.list(length, "a list of one to four lengths", 1, 4)},
    {"options", default = {}, schema.record("KernelAtOptions", {
      {"pattern", schema.word(patterns), "Special values to lay into the inputs."},
      {"calls", schema.integer(1, 1000),
        "The most settings of the op to try; the seed picks them.", default = 1000},
    })}},
  run = function(_, name, dtype, lengths, options)
    options.lengths = lengths
    try("kernel_at", name, dtype, options)
  end}

local function matmul_record(name, dtype, k, ...)
  return schema.record(name, {
    dtype,
    {"m", length, "Rows of the result.", required = true},
    {"n", length, "Columns of the result.", required = true},
    k,
    {"transpose_a", schema.boolean, "The left operand is stored as [k, m].", default = false},
    {"transpose_b", schema.boolean, "The right operand is stored as [n, k].", default = false},
    ...
  })
end

Test.define{"probe", "A matmul is exact on numbers whose sums are exact in any order.",
  takes = {{"shape", matmul_record("Probe",
    {"dtype", schema.float_dtype, "Of the operands and the result.", required = true},
    {"k", schema.either(schema.list(length, "a list of one or more lengths", 1), length),
      "Terms in each sum; a list tries each.", required = true})}},
  run = function(_, shape)
    shape.k = type(shape.k) == "table" and shape.k or {shape.k}
    try_matmul("probe", shape.dtype, shape)
  end}

local RESULTS, LINES = {bf16 = true, f32 = true}, {tensors = 0, lines = 1, squares = 128}

Test.define{"product", "Checks every element of a matmul of any size, on the device.",
  takes = {{"shape", matmul_record("Product",
    {"dtype", schema.float_or_fp8, "Of the operands and the result; in FP8, of the left operand, "
      .. "beside a right one of e4m3.", required = true},
    {"k", length, "Terms in each sum.", required = true},
    {"numbers", schema.word{"exact", table.unpack(data_kinds)},
      "`exact` sums have one right result; the others are held to the audit's bound.",
      default = "exact"},
    {"exponents", schema.list(schema.integer(-2000, 2000), "two whole numbers", 2, 2),
      "The largest numbers of the two operands are near 2 to these powers, as far as the type "
        .. "allows without overflow or underflow.", default = {0, 0}},
    {"repeats", schema.integer(1, 1000000), "Runs on the same operands, which must give the same "
      .. "bits.", default = 2},
    {"result", schema.dtype_that(function(dtype) return RESULTS[dtype.name] end),
      "The type of an FP8 product's result. Default: bf16."},
    {"scales", schema.word{"tensors", "lines", "squares"}, "In FP8, what has a scale: each "
      .. "operand; each 128 terms of a line; or in the right operand, of 128 lines. Default: "
      .. "tensors."})}},
  run = function(_, shape)
    if (shape.result or shape.scales) and not IS_FP8[shape.dtype] then
      outcome.mistake("t:product: `result` and `scales` are for FP8, not for %s", shape.dtype)
    end
    shape.result, shape.lines = shape.result or "bf16", LINES[shape.scales or "tensors"]
    try_matmul("product", shape.dtype, shape)
  end}

Test.define{"adder", "Measures the adder that sums a type's products. The device's liberties must "
    .. "allow for one that is narrower than f32's.",
  takes = {{"dtype", schema.dtype_that(function(dtype)
    return dtype.fp8 or dtype.floating and dtype.name ~= "f64"
  end)}},
  returns = schema.record("Adder", {
    {"bits", schema.integer(), "Fraction bits kept below the largest term, up to 27."},
    {"span", schema.integer(), "With fewer than 23, the products after which the sum moves to a "
      .. "wider one, if up to 1,024 do."},
  }),
  run = function(_, dtype)
    local bits, span = try_matmul("adder", dtype, {})
    return {bits = bits, span = span > 0 and span or nil}
  end}

Test.define{"device", "What the case runs on, for choosing sizes.",
  returns = schema.record("Device", {
    {"gpu", schema.boolean, "Whether it is a GPU. A framework never counts as one."},
    {"simulated", schema.boolean, "Whether a slow model of some hardware does the work."},
    {"memory", schema.integer(), "Bytes that are free on its smallest card, or on the host."},
    {"host_memory", schema.integer(), "Bytes that are free on the host."},
  }),
  run = function() return native.device() end}
