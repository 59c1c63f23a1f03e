-- The `t` that a case is given, its calls that run jobs, and what they return.
local api = require "api"
local job = require "job"
local native = require "native"
local options = require "options"
local outcome = require "outcome"
local schema = require "schema"
local text = require "text"

local need = outcome.need

-- Its state is {seed, allow, slow}. To add a call, use Test.define in a module that main requires.
local Test = api.class("Test", "t", "a case's t", "The first argument of a case.")
table.insert(Test.fields, {"seed", schema.integer(), "The seed of this run of the case."})

-- Its state is {handle, job, step, rank}; step and rank are nil unless it is a view.
local Run = api.class("Run", "run", "a run, as t:train returns",
  "A judged run. Its tensors are global, and assertions on it cover every step.")
local Program = api.class("Program", "program", "a program, as t:compile returns",
  "One training step of rank 0, after every pass.")

local function judged_run(t, built)
  local handle, failure = need(native.run(built.handle, t.slow, built.precision, built.plan))
  local run = {handle = handle, job = built, rejection = failure}
  if not built.expect_fail then
    failure = failure or native.nonempty(run, t.allow)
    if failure then outcome.fail(failure) end
    if not t.allow.unused then outcome.note_features(native.features(run)) end
  elseif not failure and native.context().judges_skipped then
    outcome.unsupported("the job has expect_fail, but some judges are turned off")
  else
    outcome.asserted(not failure and {
      judge = "expect_fail", message = "the job has expect_fail, but every judge passed it",
    })
  end
  return run
end

local job_argument = schema.unchecked(options.job)
local job_and_overrides = {{"job", job_argument}, {"overrides", job_argument, default = {}}}

Test.define{"train", "Runs a job and judges it against the reference. Overrides replace whole "
    .. "top-level keys; `false` removes one.",
  takes = job_and_overrides,
  returns = Run,
  run = function(t, given, overrides) return judged_run(t, job.build(given, overrides, false)) end}

Test.define{"eval", "Forward only. The tensor that the model returns, of any shape, is `out`.",
  takes = {{"model", schema.callable}, {"job", job_argument, default = {}}},
  returns = Run,
  run = function(t, model, given) return judged_run(t, job.build(given, {model = model}, true)) end}

Test.define{"compile", "The job's program, for counting. Unsupported on a framework.",
  takes = job_and_overrides,
  returns = Program,
  run = function(_, given, overrides)
    local built = job.build(given, overrides, false)
    local handle = need(native.compile(built.handle))
    if native.context().framework then
      outcome.unsupported("t:compile: a framework does not run lockstep's program; count on a run")
    end
    return {handle = handle, job = built}
  end}

Test.define{"reproduce_with", "For a case that generates its jobs: Lua text that a failure from "
    .. "here on prints, so that the reader can save it as a case of its own.",
  takes = {{"text", schema.string}},
  run = function(_, lua) outcome.reproduction = lua end}

Run.define{"at", "A view of one step, one rank, or both. It can be used as a run.",
  takes = {{"place", schema.record("Place", {
    {"step", schema.integer(1), "From 1."},
    {"rank", schema.integer(0), "From 0. Its tp index counts fastest, then ep, dp and pp."},
  })}},
  returns = Run,
  run = function(run, place)
    local ranks = run.job.ranks
    if (place.step or 1) > run.job.steps then
      outcome.mistake("run:at: there is no step %d; steps are 1 to %d", place.step, run.job.steps)
    elseif (place.rank or 0) >= ranks then
      outcome.mistake("run:at: there is no rank %d; ranks are 0 to %d", place.rank, ranks - 1)
    end
    return {
      handle = run.handle, job = run.job, rejection = run.rejection,
      step = place.step or run.step, rank = place.rank or run.rank,
    }
  end}

--- Whether the run has a tensor that the name or glob stands for. Ends the case as unsupported
--- where that is only because a framework does not show it.
local function holds(run, pattern, matches)
  for _, name in ipairs(native.names(run)) do
    if matches(pattern, name) then return true end
  end
  if native.context().framework and native.is_optional(pattern) then
    outcome.unsupported("this backend does not record %s", pattern)
  end
  return false
end

Run.define{"values", "A tensor of the last step, or of the view's, as a flat row-major list.",
  takes = {{"name", schema.name}},
  returns = schema.list(schema.real),
  run = function(run, name)
    if not holds(run, name, rawequal) then
      local advice = name == "scale" and "; the job has no amp.loss_scale"
        or text.suggest(name, native.names(run))
      outcome.mistake('the run has no tensor "%s"%s', name, advice)
    end
    return (need(native.values(run, name)))
  end}

Run.define{"norm", "The L2 norm of all tensors under a glob together, at the view's last step.",
  takes = {{"glob", schema.name}},
  returns = schema.real,
  run = function(run, glob)
    if not holds(run, glob, native.matches) then
      outcome.mistake('the glob "%s" matches nothing%s', glob,
        text.suggest(glob, native.names(run)))
    end
    return (need(native.norm(run, glob)))
  end}

Run.define{"peak_bytes", "The measured peak of live tensors, on the view's rank or the fullest.",
  returns = schema.integer(),
  run = function(run) return (need(native.peak_bytes(run))) end}

local filter = {"filter", default = {}, schema.record("Filter", {
  {"op", schema.name, "An op's name, as docs/reference/ops.md lists them."},
  {"dtype", schema.any_dtype, "As in Paddle's op statistics: "
    .. "an optimizer has its parameter's type, any other op that of its first floating input."},
  {"phase", schema.word{"forward", "recompute", "backward", "update"}, "The part of the step."},
  {"scope", schema.name, "A glob for a block. Blocks inside it count too."},
  {"multi_precision", schema.boolean, "Whether an optimizer op updates a master weight."},
})}

-- A misspelt filter would count 0, which is often the number that a case hopes for.
local function check_filter(given, blocks)
  local names = native.op_names(false)
  local known = given.op == nil
  for _, name in ipairs(names) do known = known or name == given.op end
  if not known then
    outcome.mistake('count: there is no op "%s"%s', given.op, text.suggest(given.op, names))
  end
  if given.scope and given.scope ~= "*" and not job.covers_a_block(blocks, given.scope) then
    outcome.mistake('count: the scope "%s" matches no block%s', given.scope,
      text.suggest(given.scope, text.sorted_keys(blocks)))
  end
  outcome.contrasted = true
  return given
end

Run.define{"count", "How many such ops rank 0 executed, over the view's steps. In a pipeline, the "
    .. "first rank of each stage counts.",
  takes = {filter},
  returns = schema.integer(),
  run = function(run, given)
    return (need(native.count_run(run, check_filter(given, run.job.blocks))))
  end}

Program.define{"count", "How many such ops the program has.",
  takes = {filter},
  returns = schema.integer(),
  run = function(program, given)
    return native.count_program(program.handle, check_filter(given, program.job.blocks))
  end}

return {Test = Test, Run = Run, holds = holds}
