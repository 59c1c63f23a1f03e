-- The assertions of `t`.
local graph = require "graph"
local native = require "native"
local outcome = require "outcome"
local runs = require "runs"
local schema = require "schema"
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

local function compare(t, assertion, a, b, globs, tolerance)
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
end

Test.define{"identical", "The tensors are equal bit for bit.",
  takes = {a_argument, b_argument, globs_argument},
  run = function(t, a, b, globs) compare(t, "identical", a, b, globs) end}

Test.define{"differs", "Some bit differs; under each glob, where globs are given.",
  takes = {a_argument, b_argument, globs_argument},
  run = function(t, a, b, globs) compare(t, "differs", a, b, globs) end}

Test.define{"equivalent", "Both pass their judges, share inputs and initial weights, and from each "
    .. "of a's states one f64 step of both jobs agrees.",
  takes = {a_argument, b_argument, globs_argument},
  run = function(t, a, b, globs)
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

Test.define{"check", "The condition is neither false nor nil.",
  takes = {{"condition", schema.any, optional = true}, {"message", schema.any, optional = true}},
  run = function(_, condition, message)
    if graph.Tensor.fits(condition) then
      outcome.mistake("t:check: a tensor is no condition; read it with run:values")
    end
    outcome.asserted(not condition and {
      judge = "check", message = message and tostring(message) or "the condition is false",
    })
  end}

-- A file's own name must not satisfy a search that is not for a place.
local function searched_part(raised, wanted)
  if wanted:find("%.lua") or wanted:find(":%d") then return outcome.located(raised) end
  return (select(2, outcome.split(raised)))
end

Test.define{"raises", "`fn` raises an error, or fails an assertion, whose message contains `text`.",
  takes = {{"text", schema.string}, {"fn", schema.callable}},
  run = function(_, wanted, fn)
    local earlier = outcome.ending
    local returned, raised = pcall(fn)
    local ending = outcome.ending
    if earlier or ending and (returned or ending.status ~= "fail") then error(ending.message, 0) end
    outcome.ending = nil
    if returned then
      outcome.asserted{judge = "raises", message = ('nothing was raised; want "%s"'):format(wanted)}
    end
    raised = ending and outcome.located(ending.text or ending.message, ending.case_source)
      or type(raised) == "string" and raised or text.show(raised)
    outcome.asserted(not searched_part(raised, wanted):find(wanted, 1, true) and {
      judge = "raises", message = ('want an error with "%s", got: %s'):format(wanted, raised),
    })
  end}
