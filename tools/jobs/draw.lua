-- Random choices for one job. A sane job keeps to the numbers that people train with; an extreme
-- one also takes scales that overflow, underflow, saturate or diverge.
local Draw = {}
Draw.__index = Draw

function Draw.pick(_, choices) return choices[math.random(#choices)] end

function Draw.chance(_, p) return math.random() < p end

--- Whether to do something odd here: with chance p in an extreme job, and never in a sane one.
function Draw:dare(p) return self.extreme and self:chance(p) end

--- As text: a number between 10^low and 10^high, even in its logarithm.
function Draw.decades(_, low, high)
  return ("%.3g"):format(10 ^ (low + (high - low) * math.random()))
end

-- Where f16 and f32 underflow and overflow, where their squares do, and everything between.
local FAR = {{-3, 3}, {-3, 3}, {-8, -3}, {2, 5}, {-23, -17}, {17, 20}, {-42, -34}, {34, 38.5},
  {-30, 30}}

--- As text: a scale near 1 or, with chance p in an extreme job, far from it.
function Draw:scale(p)
  if not self:dare(p) then return self:decades(-0.4, 0.3) end
  return self:decades(table.unpack(self:pick(FAR)))
end

--- The length of an axis: mostly short, now and then just past a power of two, and at most once in
--- a job, where `may_be_long`, long enough for the errors of a sum to pile up.
function Draw:length(least, may_be_long)
  if may_be_long and not self.is_long and self:chance(0.03) then
    self.is_long = true
    return self:pick{257, 600, 1025, 3000}
  end
  if not self.is_long and self:chance(0.06) then return self:pick{16, 17, 31, 33, 65} end
  return math.random(self:dare(0.3) and 1 or least, 9)
end

--- As text: the source of a tensor's numbers.
function Draw:source(p)
  local scale = self:scale(p)
  if self:dare(p / 2) then return ("ls.fill(%s)"):format(self:pick{0, 1, 0.1, scale}) end
  if self:dare(p / 2) then
    return ("ls.normal(%s, %s)"):format(self:pick{1, -3, 100, scale}, self:decades(-5, 0))
  end
  return self:pick{"ls.normal(0, %s)", "ls.normal(0, %s)", "ls.uniform(0, %s)"}:format(scale)
end

--- Table fields as text, from a list of {key, value}; those whose value is false are left out.
function Draw.fields(_, list)
  local parts = {}
  for _, field in ipairs(list) do
    if field[2] then parts[#parts + 1] = ("%s = %s"):format(field[1], field[2]) end
  end
  return "{" .. table.concat(parts, ", ") .. "}"
end

--- Layers and options also leave facts here for those that are drawn after them.
return function(extreme, framework)
  return setmetatable({extreme = extreme, framework = framework, blocks = {}}, Draw)
end
