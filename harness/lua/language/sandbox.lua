-- The globals that a user's files see. They reach no shell, no file writing, no native module, no
-- binary chunk and no clock, and `pairs` and `math.random` do the same in every process.
local native = require "native"
local outcome = require "outcome"
local text = require "text"

local sandbox = {
  quiet = false, -- whether print is ignored
  folder = "",   -- of the file, ending in a slash unless it is empty
  library = "",  -- the bundled cases
  modules = {},  -- what require returns, by name
}

local MOST_PRINTED = 1 << 20
local OUT_OF_MEMORY = ("out of memory: a case's Lua data may take at most %d MiB")
  :format(native.limits.memory >> 20)

local globals = {}
for name in ([[_VERSION assert collectgarbage error getmetatable ipairs next pcall rawequal rawget
  rawlen rawset select setmetatable tonumber tostring type xpcall]]):gmatch("%S+") do
  globals[name] = _G[name]
end
string.dump = nil -- luacheck: ignore 122
for _, name in ipairs{"coroutine", "math", "string", "table", "utf8"} do
  globals[name] = {}
  for key, value in pairs(_G[name]) do globals[name][key] = value end
end
globals._G = globals

function globals.pairs(map)
  local metatable = getmetatable(map)
  if type(map) ~= "table" then outcome.mistake("pairs needs a table, not %s", text.show(map)) end
  if type(metatable) == "table" and metatable.__pairs then return pairs(map) end
  local keys, index = text.sorted_keys(map), 0
  return function()
    repeat index = index + 1 until keys[index] == nil or rawget(map, keys[index]) ~= nil
    if keys[index] ~= nil then return keys[index], map[keys[index]] end
  end, map, nil
end

function globals.math.randomseed(first, second)
  return math.randomseed(first or native.context().seed, second or 0)
end

-- Text only. The name keeps such code from passing for a file in messages.
function globals.load(chunk, _, _, ...)
  return load(chunk, "=(load)", "t", select("#", ...) > 0 and (...) or globals)
end

local printed = 0

-- To standard error, since a worker's standard output may carry its results.
function globals.print(...)
  if sandbox.quiet or printed > MOST_PRINTED then return end
  local parts = table.pack(...)
  for index = 1, parts.n do parts[index] = tostring(parts[index]) end
  local line = table.concat(parts, "\t"):sub(1, MOST_PRINTED) .. "\n"
  printed = printed + #line
  native.write(printed > MOST_PRINTED and line .. "(further output is dropped)\n" or line)
end

function sandbox.resolve(path)
  return path:sub(1, 1) == "/" and path or sandbox.folder .. path
end

-- Drops a byte order mark and a #! line, and keeps the line numbers.
local function compile(path, source)
  outcome.add_file(path)
  if source:find("^\255\254") or source:find("^\254\255") then
    outcome.mistake_at(path .. ":1", "the file is UTF-16; save it as UTF-8")
  end
  source = source:gsub("^\239\187\191", ""):gsub("^#[^\r\n]*", "")
  local chunk, message = load(source, "@" .. path, "t", globals)
  return chunk or outcome.mistake_at(path .. ":1", "%s", message)
end

local function find_module(name)
  local stem = name:gsub("%.", "/")
  local paths = {sandbox.folder .. stem .. ".lua", sandbox.folder .. stem .. "/init.lua"}
  if name:find("^models%.") then paths[3] = sandbox.library .. "/" .. stem .. ".lua" end
  for _, path in ipairs(paths) do
    local source, problem, absent = native.read_file(path)
    if source then return path, source end
    if not absent then outcome.mistake("cannot read %s: %s", path, problem) end
  end
  local known = text.sorted_keys(sandbox.modules)
  for _, place in ipairs{{sandbox.folder, ""}, {sandbox.library .. "/models/", "models."}} do
    for _, file in ipairs(native.list_folder(place[1] == "" and "." or place[1])) do
      if file:find("%.lua$") then known[#known + 1] = place[2] .. file:sub(1, -5) end
    end
  end
  outcome.mistake('module "%s" not found beside the case or among the bundled models%s', name,
    text.suggest(name, known))
end

local loading = {}

globals.require = native.entry(function(name)
  if type(name) ~= "string" or not name:find("^[^/.\0][^\0]*$") then
    outcome.mistake("require takes a module's name, such as models.gpt, not %s", text.show(name))
  end
  if sandbox.modules[name] == nil then
    if loading[name] then outcome.mistake('module "%s" requires itself', name) end
    local path, source = find_module(name)
    loading[name] = true
    local _ <close> = setmetatable({}, {__close = function() loading[name] = nil end})
    local result = compile(path, source)(name, path)
    sandbox.modules[name] = result == nil or result
  end
  return sandbox.modules[name]
end)

local NO_SYSTEM = "; case files get no shell, files or clock, but ls.file reads tensors"
local ABSENT_GLOBALS = {ls = '; start with: local ls = require "lockstep"', io = NO_SYSTEM,
  os = NO_SYSTEM}

--- Calls a user's function. Returns true and its results, or false and a message with a place in
--- front: `source` where no better one is known.
function sandbox.call(source, fn, ...)
  local function describe(raised)
    local message = type(raised) == "string" and raised or "error: " .. text.show(raised)
    message = message .. (ABSENT_GLOBALS[message:match("nil value %(global '(%l+)'%)$")] or "")
    return outcome.located(message:gsub("^lockstep%.[%w_]+:%d+: ", ""), native.where() or source)
  end
  local results = table.pack(xpcall(fn, describe, ...))
  if not results[1] then
    -- Lua calls no handler when memory runs out.
    collectgarbage()
    results[2] = outcome.located(results[2]:gsub("not enough memory$", OUT_OF_MEMORY), source)
  end
  return table.unpack(results, 1, results.n)
end

--- Runs a user's file, and returns what it does. Its modules and data lie beside it.
function sandbox.run_file(path, library)
  sandbox.folder, sandbox.library = path:match("^(.*/)") or "", library
  outcome.add_file(path)
  local source, problem = native.read_file(path)
  if not source then outcome.mistake_at(path .. ":1", "cannot read the file: %s", problem) end
  math.randomseed(0)
  return compile(path, source)()
end

return sandbox
