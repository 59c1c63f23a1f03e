-- Everything that a case can call is declared through this module, which checks the arguments,
-- refuses unknown names, and keeps the declarations for the manual and for editors.
--
-- A declaration is {name, meaning, takes = {arguments}, rest = kind, returns = kind, run =}.
-- An argument is {name, kind, default =, optional =}; `run` gets the checked values.
local native = require "native"
local outcome = require "outcome"
local schema = require "schema"
local text = require "text"

local api = {owners = {}}

local function check_arguments(declared, label, ...)
  local takes, given = declared.takes, table.pack(...)
  while given.n > #takes and given[given.n] == nil and not declared.rest do
    given.n = given.n - 1
  end
  if given.n > #takes and not declared.rest then
    outcome.mistake("%s takes at most %d argument%s, not %d", label, #takes,
      #takes == 1 and "" or "s", given.n)
  end
  for index, argument in ipairs(takes) do
    given[index] = schema.check_field(argument, given[index], label .. ": " .. argument[1])
  end
  return table.unpack(given, 1, math.max(given.n, #takes))
end

local function register(owner, declared)
  declared.takes = declared.takes or {}
  for _, argument in ipairs(declared.takes) do
    argument.required = argument.default == nil and not argument.optional
  end
  table.insert(owner.declared, declared)
  local wrap = declared.returns and declared.returns.wrap
  return wrap and function(...) return wrap(declared.run(...)) end or declared.run
end

local function new_owner(name, label, meaning)
  local owner = {name = name, label = label, meaning = meaning, declared = {}, fields = {}}
  table.insert(api.owners, owner)
  return owner
end

local function refuse_unknown(owner, key)
  local names = {}
  for _, list in ipairs{owner.declared, owner.fields} do
    for _, member in ipairs(list) do names[#names + 1] = member[1] end
  end
  outcome.mistake("%s has no %s%s", owner.noun or owner.label, text.show(key),
    owner.advise and owner.advise(key) or text.suggest(key, names))
end

--- A table of functions, such as `ls`. Users get `namespace.public`.
function api.namespace(name, label, meaning)
  local namespace = new_owner(name, label, meaning)
  namespace.public = setmetatable({}, {
    __index = function(_, key) refuse_unknown(namespace, key) end,
  })

  function namespace.define(declared)
    local run, full_name = register(namespace, declared), label .. "." .. declared[1]
    namespace.public[declared[1]] = native.entry(function(...)
      if rawequal(namespace.public, (...)) then
        outcome.mistake("call %s with a dot: %s(...)", declared[1], full_name)
      end
      return run(check_arguments(declared, full_name, ...))
    end)
  end

  return namespace
end

--- A class is a kind whose values are opaque to users. Checking one gives its private state, and
--- `wrap` makes one from a state. `label` is the variable that the manual uses for it. A class may
--- add `describe(state)`, and `advise(key)` for the end of the message about an unknown member.
function api.class(name, label, noun, meaning)
  local class = new_owner(name, label, meaning)
  local states, methods = setmetatable({}, {__mode = "k"}), {}
  local kind = schema.kind("table", "lockstep." .. name, noun, function(x) return states[x] end)
  function kind.fits(value)
    return states[value] ~= nil
  end
  class.noun, class.is_class = noun, true
  class.annotation, class.wants = kind.annotation, kind.wants
  class.fits, class.check = kind.fits, kind.check

  class.metatable = {__metatable = name, __name = name}
  function class.metatable.__index(object, key)
    if methods[key] then return methods[key] end
    for _, field in ipairs(class.fields) do
      if field[1] == key then return states[object][key] end
    end
    refuse_unknown(class, key)
  end
  function class.metatable.__newindex()
    outcome.mistake("%s cannot be changed", noun)
  end
  function class.metatable.__tostring(object)
    return class.describe and class.describe(states[object]) or noun
  end

  function class.wrap(state)
    if not state.object then
      state.object = setmetatable({}, class.metatable)
      states[state.object] = state
    end
    return state.object
  end

  --- Adds a method. Its `run` gets the object's state first.
  function class.define(declared)
    local run, full_name = register(class, declared), label .. ":" .. declared[1]
    methods[declared[1]] = native.entry(function(object, ...)
      if not states[object] then
        outcome.mistake("call %s with a colon: %s(...)", declared[1], full_name)
      end
      return run(states[object], check_arguments(declared, full_name, ...))
    end)
  end

  return class
end

api.ls = api.namespace("Library", "ls", 'What `require "lockstep"` returns.')

return api
