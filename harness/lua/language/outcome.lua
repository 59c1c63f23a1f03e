-- The ways in which a case ends early. Each raises a Lua error whose text starts with FILE:LINE.
-- Each is also recorded here, so that a case's own pcall cannot hide it.
local native = require "native"
local text = require "text"

local outcome = {
  assertions = 0,
  ending = nil, -- the first: {status, message, case_source, judge, detail, got, want}
  unanswered = nil, -- the message of a mistake that the case caught, until it asserts something
  reproduction = nil, -- from t:reproduce_with
  idle = {}, -- by feature: {complaint, source}, or false once a run has exercised it
  contrasted = false, -- whether the case has shown a difference, or counted ops
}

local files = {}

--- Notes a path that may start a message.
function outcome.add_file(path)
  files[#files + 1] = path
end

--- FILE:LINE and the rest of a message; or nil and all of it. Undoes Lua's shortening of paths.
function outcome.split(message)
  local tail, tail_line, tail_rest = message:match("^%.%.%.(.-):(%d+): (.*)")
  for _, path in ipairs(files) do
    local line, rest = message:match("^:(%d+): (.*)", #path + 1)
    if line and message:sub(1, #path) == path then return path .. ":" .. line, rest end
    if tail and path:sub(-#tail) == tail then return path .. ":" .. tail_line, tail_rest end
  end
  return nil, message
end

--- The message with a place in front: its own, else `source`, else the user's current line.
function outcome.located(message, source)
  local own, rest = outcome.split(message)
  source = own or source or native.where()
  return source and source .. ": " .. rest or rest
end

-- Only t:raises can answer this one, since it stands where an assertion was meant.
local function misspells_a_call(message)
  return message and message:find(": a case's t has no ", 1, true)
end

function outcome.mistake_at(source, format, ...)
  local message = outcome.located(format:format(...), source)
  if not misspells_a_call(outcome.unanswered) then outcome.unanswered = message end
  error(message, 0)
end

--- A mistake in the case file, at the user's current line.
function outcome.mistake(format, ...)
  outcome.mistake_at(nil, format, ...)
end

local function finish(ending)
  ending.case_source = ending.case_source or native.where()
  outcome.ending = outcome.ending or ending
  error(outcome.located(ending.text or ending.message, ending.case_source), 0)
end

function outcome.unsupported(format, ...)
  finish{status = "unsupported", message = format:format(...)}
end

--- `failure` comes from C, or is {judge, message} and perhaps {got, want}.
function outcome.fail(failure)
  failure.status = "fail"
  finish(failure)
end

--- Passes on what a native function returned, unless that is nil, a status and a message.
function outcome.need(result, ...)
  if result ~= nil then return result, ... end
  local status, message = ...
  if status == "invalid" then outcome.mistake("%s", message) end
  finish{status = status == "unsupported" and status or "error", message = message}
end

--- Counts an assertion, and ends the case if it failed.
function outcome.asserted(failure)
  outcome.assertions = outcome.assertions + 1
  if not misspells_a_call(outcome.unanswered) then outcome.unanswered = nil end
  if failure then outcome.fail(failure) end
end

--- Takes in a run's native.features.
function outcome.note_features(features)
  for name, complaint in pairs(features) do
    if not complaint or outcome.idle[name] == nil then
      outcome.idle[name] = complaint and {complaint = complaint, source = native.where()}
    end
  end
end

--- At the end of a case. Runs that are only held to be alike would be so on a backend that ignored
--- an idle feature, so that fails the case. One that also shows a difference or counts ops, as a
--- port of another project's test may, makes a claim of its own, and is only warned.
function outcome.conclude()
  if outcome.unanswered then error(outcome.unanswered, 0) end
  for _, name in ipairs(text.sorted_keys(outcome.idle)) do
    local idle = outcome.idle[name]
    local message = idle
      and ('the job asks for %s; allow = {"unused"} waives this'):format(idle.complaint)
    if idle and outcome.contrasted then
      native.write("warning: " .. outcome.located(message, idle.source) .. "\n")
    elseif idle then
      outcome.fail{judge = "empty", message = message, case_source = idle.source}
    end
  end
end

return outcome
