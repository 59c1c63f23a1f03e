-- Parameters that are trained apart from the rest: the optimizer's groups, and frozen ones.
local native = require "native"
local outcome = require "outcome"
local schema = require "schema"
local text = require "text"

local groups = {}

local list -- made once, since a record enters the manual

--- The kind of an optimizer's `groups`. `lr` is the optimizer's own field of that name.
function groups.kind(lr)
  list = list or schema.list(schema.record("ParamGroup", {
    {"params", schema.list(schema.name, "a list of one or more globs", 1),
      "Globs of parameters or blocks. No parameter may be in two groups.", required = true},
    {"lr", lr[2], "Default: the optimizer's."},
    {"weight_decay", schema.non_negative, "Default: the optimizer's."},
  }), "a list of groups, such as {{params = {\"*.bias\"}, weight_decay = 0}}")
  return list
end

--- The rate of each applied update, from a number, a list or a function.
function groups.rates(lr, steps)
  if type(lr) ~= "function" then return type(lr) == "table" and lr or {lr} end
  local rates = {}
  for update = 1, steps do
    rates[update] = schema.non_negative.check(lr(update), ("lr(%d)"):format(update))
  end
  return rates
end

-- Calls `visit` on each parameter that a glob covers.
local function each_param(g, globs, path, visit)
  for _, glob in ipairs(globs) do
    local names, found = {}, false
    for _, leaf in ipairs(g.leaves) do
      if leaf.role == "param" then
        names[#names + 1] = leaf.name
        if native.covers(glob, leaf.name) then
          found = true
          visit(leaf)
        end
      end
    end
    if not found then
      outcome.mistake('%s: "%s" matches no parameter%s', path, glob, text.suggest(glob, names))
    end
  end
end

--- Marks the graph's leaves, and gives the optimizer's groups the form of a job file.
function groups.resolve(g, flat)
  each_param(g, flat.frozen or {}, "job.frozen", function(leaf) leaf.frozen = true end)
  flat.frozen = nil
  local optimizer = flat.optimizer
  if not optimizer or not optimizer.groups then return end
  local resolved = {}
  for index, group in ipairs(optimizer.groups) do
    each_param(g, group.params, ("groups[%d].params"):format(index), function(leaf)
      if leaf.group and leaf.group ~= index then
        outcome.mistake('the parameter "%s" is in groups %d and %d', leaf.name, leaf.group, index)
      end
      leaf.group = index
    end)
    resolved[index] = {
      rates = group.lr and groups.rates(group.lr, flat.steps) or optimizer.rates,
      weight_decay = group.weight_decay or optimizer.weight_decay,
    }
  end
  optimizer.groups = resolved
end

return groups
