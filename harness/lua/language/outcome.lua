-- The ways in which a case ends early. Each raises a Lua error whose text starts with FILE:LINE.
-- All but a mistake are also recorded here, so that a case's own pcall cannot undo them.
local native = require "native"

local outcome = {
  assertions = 0,
  ending = nil, -- the first: {status, message, case_source, judge, detail, got, want}
  reproduction = nil, -- from t:reproduce_with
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

function outcome.mistake_at(source, format, ...)
  error(outcome.located(format:format(...), source), 0)
end

--- A mistake in the case file, at the user's current line.
function outcome.mistake(format, ...)
  outcome.mistake_at(nil, format, ...)
end

local function finish(ending)
  ending.case_source = native.where()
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
  if failure then outcome.fail(failure) end
end

return outcome
