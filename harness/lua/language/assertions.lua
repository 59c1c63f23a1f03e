-- The assertions of `t`.
local graph = require "graph"
local native = require "native"
local outcome = require "outcome"
local runs = require "runs"
local schema = require "schema"
local scripts = require "scripts"
local text = require "text"

local Test, Run = runs.Test, runs.Run

local a_argument, b_argument = {"a", Run}, {"b", Run}
local globs_argument = {"globs",
  schema.either(schema.list(schema.name, "a list of globs", 1), schema.name), optional = true}

local function either_holds(a, b, glob)
  return runs.holds(a, glob, native.matches) or runs.holds(b, glob, native.matches)
end

-- Of the default globs, those that the jobs have a use for: a forward-only job has no gradients.
local function default_globs(a, b)
  if a.job.forward_only and b.job.forward_only then return {"out"} end
  local globs = {"loss"}
  for _, glob in ipairs{"grad/*", "weight/*"} do
    if either_holds(a, b, glob) then globs[#globs + 1] = glob end
  end
  return globs
end

-- Views of one run are alike by themselves where they cover the same steps on the same ranks.
-- t:equivalent looks at neither.
local function is_same_data(assertion, a, b)
  if a.handle ~= b.handle then return false end
  return assertion == "equivalent"
    or (a.step == b.step or a.job.steps == 1) and (a.rank == b.rank or a.job.ranks == 1)
end

local function compare(t, assertion, a, b, globs, tolerance)
  if assertion ~= "differs" and is_same_data(assertion, a, b) then
    outcome.mistake("t:%s holds a run against itself, which cannot fail; run the job twice",
      assertion)
  end
  local request = {
    assertion = assertion, tolerance = tolerance, each_glob = globs ~= nil,
    globs = type(globs) == "string" and {globs} or globs or default_globs(a, b),
  }
  for _, glob in ipairs(request.globs) do
    if not either_holds(a, b, glob) then
      local hint = text.suggest(glob, native.names(a))
      local message = ('the glob "%s" matches nothing in either run%s'):format(glob, hint)
      outcome.asserted{judge = assertion, message = message}
    end
  end
  outcome.asserted(select(2, outcome.need(native.compare(a, b, t.allow, request))))
  if assertion == "differs" then
    outcome.contrasted = true
  elseif (a.job.clip == nil) ~= (b.job.clip == nil) then
    outcome.note_features{clip = false} -- the claim is that it changes nothing
  end
end

Test.define{"identical", "The tensors are equal bit for bit.",
  takes = {a_argument, b_argument, globs_argument},
  run = function(t, a, b, globs) compare(t, "identical", a, b, globs) end}

Test.define{"differs", "Some bit differs; under each glob, where globs are given.",
  takes = {a_argument, b_argument, globs_argument},
  run = function(t, a, b, globs) compare(t, "differs", a, b, globs) end}

local run_or_script = schema.either(Run, scripts.Script)

Test.define{"equivalent", "Both pass their judges, share inputs and initial weights, and from each "
    .. "of a's states one f64 step of both jobs agrees. Of two scripts: `lockstep compare` finds "
    .. "only rounding between them.",
  takes = {{"a", run_or_script}, {"b", run_or_script}, globs_argument},
  run = function(t, a, b, globs)
    if a.words or b.words then
      if globs or not (a.words and b.words) then
        outcome.mistake("t:equivalent holds a script against another script, and in every tensor")
      end
      return scripts.compare(a, b)
    end
    if a.step and b.step and a.step ~= b.step then
      outcome.mistake("t:equivalent compares one step of both jobs, not %d with %d", a.step, b.step)
    end
    local rejection = a.rejection or b.rejection
    if rejection then outcome.asserted(rejection) end
    compare(t, "equivalent", a, b, globs)
  end}

Test.define{"close",
  "For ports: abs(a - b) <= atol + rtol * abs(b). NaN fails; equal infinities pass.",
  takes = {a_argument, b_argument, {"tolerance", schema.record("Tolerance", {
    {"rtol", schema.non_negative, "Relative to b.", default = 0},
    {"atol", schema.non_negative, "Absolute.", default = 0},
  })}, globs_argument},
  run = function(t, a, b, tolerance, globs) compare(t, "close", a, b, globs, tolerance) end}

local function is_plain_table(value)
  return type(value) == "table" and type(getmetatable(value)) ~= "string"
end

-- The path to the first difference and both values there, or nil.
local function difference(got, want)
  if got == want or got ~= got and want ~= want then return nil end
  if not is_plain_table(got) or not is_plain_table(want) then return "", got, want end
  for _, side in ipairs{want, got} do
    for _, key in ipairs(text.sorted_keys(side)) do
      local path, a, b = difference(got[key], want[key])
      if path then return "[" .. text.show(key) .. "]" .. path, a, b end
    end
  end
end

Test.define{"equal", "Two Lua values, or tables of them, are equal. Any NaN equals any other.",
  takes = {{"got", schema.any, optional = true}, {"want", schema.any, optional = true},
    {"message", schema.string, optional = true}},
  run = function(_, got, want, remark)
    if got == nil and want == nil then outcome.mistake("t:equal: both values are nil") end
    if is_plain_table(got) and rawequal(got, want) then
      outcome.mistake("t:equal holds a table against itself, which cannot fail")
    end
    if Run.fits(got) or Run.fits(want) then
      outcome.mistake("t:equal compares Lua values; use run:values, or t:identical for two runs")
    end
    local path, a, b = difference(got, want)
    if not path then return outcome.asserted() end
    local message = ("%sgot %s, want %s"):format(remark and remark .. ": " or "", text.show(got),
      text.show(want))
    if path ~= "" then
      message = ("%s; at %s, got %s, want %s"):format(message, path, text.show(a), text.show(b))
    end
    local numbers = type(a) == "number" and type(b) == "number"
    outcome.asserted{
      judge = "equal", message = message, got = numbers and a or nil, want = numbers and b or nil,
    }
  end}

-- t:check(text:find(part)) gets where the part starts and ends, and can fail.
local function may_be_found(first, last)
  return math.type(first) == "integer" and math.type(last) == "integer" and first >= 1
    and last >= first
end

Test.define{"check", "The condition is neither false nor nil. 0, which is true, is refused.",
  takes = {{"condition", schema.any, optional = true}, {"message", schema.any, optional = true}},
  run = function(_, condition, message)
    if graph.Tensor.fits(condition) then
      outcome.mistake("t:check: a tensor is no condition; read it with run:values")
    elseif condition == 0 or type(condition) == "function" or Run.fits(condition) then
      outcome.mistake("t:check: the condition is %s, which Lua always takes for true; compare it "
        .. "with something, or use t:equal", text.show(condition))
    elseif may_be_found(condition, message) then
      native.write("warning: " .. outcome.located("t:check got two numbers, as from string.find, "
        .. "and so holds; to compare them, use t:equal", native.where()) .. "\n")
    elseif type(message) == "boolean"
      or condition and condition ~= true and message and type(message) ~= "string" then
      outcome.mistake("t:check takes a condition and a message; to compare two values, use t:equal")
    end
    outcome.asserted(not condition and {
      judge = "check", message = message and tostring(message) or "the condition is false",
    })
  end}

-- Some of a message says nothing of what went wrong, and must not satisfy a search that is not for
-- it: the file's name, the advice for a misspelt word, and Lua's own complaints about the case.
local function searched_part(raised, wanted)
  local is_place = wanted:find("%.lua") or wanted:find(":%d")
  local part = is_place and outcome.located(raised) or select(2, outcome.split(raised))
  if part:find("^attempt to ") and not wanted:find("%s") then return "" end
  for _, advice in ipairs{"did you mean ", "the choices are "} do
    local before = not wanted:find(advice) and part:match("^(.-); " .. advice)
    -- One word is taken for the unknown one, not for the option that holds it.
    part = before and not wanted:find("[%s:]") and before:match('.*(".-")') or before or part
  end
  return part
end

Test.define{"raises", "`fn` raises an error, or fails an assertion, whose message contains `text`.",
  takes = {{"text", schema.string}, {"fn", schema.callable}},
  run = function(_, wanted, fn)
    if not wanted:find("%S") then
      outcome.mistake("t:raises: every message contains this text; name the error that is meant")
    end
    local earlier, unanswered = outcome.ending, outcome.unanswered
    local returned, raised = pcall(fn)
    local ending = outcome.ending
    if earlier or ending and (returned or ending.status ~= "fail") then error(ending.message, 0) end
    outcome.ending, outcome.unanswered = nil, unanswered
    if returned then
      outcome.asserted{judge = "raises", message = ('nothing was raised; want "%s"'):format(wanted)}
    end
    raised = ending and outcome.located(ending.text or ending.message, ending.case_source)
      or type(raised) == "string" and raised or text.show(raised)
    outcome.asserted(not searched_part(raised, wanted):find(wanted, 1, true) and {
      judge = "raises", message = ('want an error with "%s", got: %s'):format(wanted, raised),
    })
  end}
