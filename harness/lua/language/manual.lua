-- Writes docs/reference/options.md and the definitions for editors from the declarations that
-- check cases.
require "lockstep"
require "fault"

local api = require "api"
local schema = require "schema"
local text = require "text"

local manual = {}

local function writer()
  local lines = {}
  local function add(format, ...)
    lines[#lines + 1] = format:format(...)
  end
  return add, function() return table.concat(lines, "\n") .. "\n" end
end

local function argument_names(declared)
  local names = {}
  for index, argument in ipairs(declared.takes) do names[index] = argument[1] end
  names[#names + 1] = declared.rest and "..."
  return table.concat(names, ", ")
end

local function qualified(owner, declared)
  return owner.label .. (owner.is_class and ":" or ".") .. declared[1]
end

local function default_text(field)
  local shown = text.show(field.default)
  return field.default ~= nil and shown ~= "{}" and shown
end

-- A type in a table's cell, with a link to each table of options.
local function type_cell(kind)
  local cell = kind.annotation:gsub("[|<[]", "\\%0"):gsub("lockstep%.(%w+)", function(name)
    for _, record in ipairs(schema.records) do
      if record.name == name then return ("[%s](#%s)"):format(name, name:lower()) end
    end
    return name
  end)
  return cell
end

local function arguments_cell(declared)
  local cells = {}
  for index, argument in ipairs(declared.takes) do
    local default = default_text(argument)
    cells[index] = ("%s%s: %s%s"):format(argument[1], argument.required and "" or "?",
      type_cell(argument[2]), default and " = " .. default or "")
  end
  return table.concat(cells, "; ")
end

local function add_calls(add, owner)
  add("\n### `%s`\n\n%s\n", owner.label, owner.meaning)
  add("| Call | Arguments | Meaning |\n|---|---|---|")
  for _, field in ipairs(owner.fields) do
    add("| `%s.%s` | | %s |", owner.label, field[1], field[3])
  end
  for _, declared in ipairs(owner.declared) do
    add("| `%s(%s)` | %s | %s |", qualified(owner, declared), argument_names(declared),
      arguments_cell(declared), declared[2])
  end
end

function manual.options()
  local add, result = writer()
  add("<!-- Written from harness/lua/language by `ninja -C build update-options`. -->")
  add("# Calls and options\n")
  add("Everything that a case can use; [Cases](../cases.md) is the guide. `?` marks an argument")
  add("that may be left out. Words such as `\"O1\"` may be in either case, and types may be spelt")
  add("as the frameworks do (`float16`, `FP16`, `half`). `false` stands for an absent option.")
  add("\n## Calls")
  for _, owner in ipairs(api.owners) do
    if #owner.declared > 0 then add_calls(add, owner) end
  end
  add("\n## Tables of options")
  for _, record in ipairs(schema.records) do
    add("\n### %s\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|", record.name)
    for _, field in ipairs(record.fields) do
      add("| `%s` | %s | %s | %s |", field[1], type_cell(field[2]),
        field.required and "required" or default_text(field) or "", field[3])
    end
  end
  return result()
end

local function annotate_call(add, variable, owner, declared)
  add("\n--- %s", declared[2])
  for _, argument in ipairs(declared.takes) do
    add("---@param %s%s %s", argument[1], argument.required and "" or "?", argument[2].annotation)
  end
  if declared.rest then add("---@param ... %s", declared.rest.annotation) end
  if declared.returns then add("---@return %s", declared.returns.annotation) end
  add("function %s%s%s(%s) end", variable, owner.is_class and ":" or ".", declared[1],
    argument_names(declared))
end

function manual.definitions()
  local add, result = writer()
  add("---@meta lockstep")
  add("-- Written from harness/lua/language by `ninja -C build update-options`.")
  add("-- luacheck: ignore")
  for _, record in ipairs(schema.records) do
    add("\n---@class lockstep.%s", record.name)
    for _, field in ipairs(record.fields) do
      local default = default_text(field)
      local removable = record.name == "Job" and not field[2].fits(false)
      add("---@field %s%s %s%s %s%s", field[1], field.required and "" or "?", field[2].annotation,
        removable and "|false" or "", field[3], default and " Default: " .. default .. "." or "")
    end
  end
  for _, owner in ipairs(api.owners) do
    add("\n--- %s\n---@class lockstep.%s", owner.meaning, owner.name)
    for _, field in ipairs(owner.fields) do
      add("---@field %s %s %s", field[1], field[2].annotation, field[3])
    end
    for _, operator in ipairs(owner.operators or {}) do add("---@operator %s", operator) end
    add("local %s = {}", owner.name)
    for _, declared in ipairs(owner.declared) do annotate_call(add, owner.name, owner, declared) end
  end
  add("\nreturn %s", api.ls.name)
  return result()
end

return manual
