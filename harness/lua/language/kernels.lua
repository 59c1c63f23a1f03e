-- Calls that try a device's kernels one at a time, outside any job.
local api = require "api"
local native = require "native"
local outcome = require "outcome"
local schema = require "schema"
local text = require "text"

local Test = require("runs").Test

local any_dtype = schema.dtype{"f32", "f16", "bf16", "f64", "i64", "u8"}

local forms -- one for each kernel and dtype; made when first needed

local function all_forms()
  forms = forms or outcome.need(native.kernels())
  return forms
end

api.ls.define{"kernels", "Every kernel in the op table, for making a case of each.",
  returns = schema.list(schema.record("Kernel", {
    {"name", schema.name, "An op, or a form of one: `cast to f16`, `all_reduce on 3 ranks`."},
    {"op", schema.name, "As docs/ops.md lists them."},
    {"dtypes", schema.list(any_dtype), "The types that it takes."},
    {"collective", schema.boolean, "Whether it runs on a group of ranks."},
    {"unary", schema.boolean, "Whether it applies a function of one number to each element."},
  })),
  run = function()
    local list, by_name = {}, {}
    for _, form in ipairs(all_forms()) do
      if not by_name[form.name] then
        list[#list + 1] = {
          name = form.name, op = form.op, dtypes = {}, collective = form.collective,
          unary = form.unary,
        }
        by_name[form.name] = list[#list]
      end
      table.insert(by_name[form.name].dtypes, form.dtype)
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

local function try(request)
  request.source = native.where()
  outcome.asserted(select(2, outcome.need(native.try_kernel(request))))
end

Test.define{"kernel", "Audits a kernel on every call that the op table offers for it, and probes "
    .. "it if it is a matmul or a collective.",
  takes = {{"name", schema.name}, {"dtype", any_dtype},
    {"options", default = {}, schema.record("KernelOptions", {
      {"draws", schema.integer(1, 100000),
        "Sets of inputs for each call; all but the first hold special values.", default = 4},
    })}},
  run = function(_, name, dtype, options)
    local op = find("kernel", name, dtype).op
    try{call = "kernel", name = name, op = op, dtype = dtype, draws = options.draws}
  end}

Test.define{"every_input", "Audits a unary kernel on every f16 or bf16 value; a cast from a wider "
    .. "type to 16 bits, on every tie and its two neighbours.",
  takes = {{"name", schema.name}, {"dtype", schema.float_dtype}},
  run = function(_, name, dtype)
    local form = find("every_input", name, dtype)
    if not form.unary then outcome.mistake("t:every_input: %s is not unary", name) end
    try{call = "every_input", name = name, op = form.op, dtype = dtype}
  end}

local length = schema.integer(1, 1 << 28)

Test.define{"probe", "A matmul is exact on numbers whose sums are exact in any order.",
  takes = {{"shape", schema.record("Probe", {
    {"dtype", schema.float_dtype, "Of the operands and the result.", required = true},
    {"m", length, "Rows of the result.", required = true},
    {"n", length, "Columns of the result.", required = true},
    {"k", schema.either(schema.list(length, "a list of one or more lengths", 1), length),
      "Terms in each sum; a list tries each.", required = true},
    {"transpose_a", schema.boolean, "The left operand is stored as [k, m].", default = false},
    {"transpose_b", schema.boolean, "The right operand is stored as [n, k].", default = false},
  })}},
  run = function(_, shape)
    shape.call, shape.name, shape.op = "probe", "matmul", "matmul"
    shape.k = type(shape.k) == "table" and shape.k or {shape.k}
    try(shape)
  end}
