-- Random jobs that are correct, so any failure on a correct backend is a false alarm. Each seed
-- writes a case file and runs it. A failure keeps that text, for soak.py to shrink line by line.
local ls = require "lockstep"
local layers = require "layers"
local new_draw = require "draw"
local options = require "options"
local spans = require "spans"

local ALLOW = {"nonfinite", "zero", "unused"}

local CASE = [[
local ls = require "lockstep"
local nn = ls.nn
local batch = %d

local function model(m)
  local x = %s
%s
  local rows = {table.unpack(x:shape(), 1, #x:shape() - 1)}
  return %s
end

local job = {
%s
}

return ls.case("a random job", {allow = {"%s"}}, function(t)
%s
end)
]]

local function add_block(d, lines, name, expression, statements)
  if not expression then return end
  d.blocks[#d.blocks + 1] = name
  lines[#lines + 1] = ('  x = m:block("%s", function() %sreturn %s end)')
    :format(name, statements or "", expression)
end

-- A deep model repeats one kind of layer, so that its gradients vanish or grow steadily.
local function draw_blocks(d)
  local lines, deep = {}, not d.is_long and d:chance(0.04)
  local depth = deep and math.random(8, d.extreme and 30 or 12) or math.random(0, 4)
  local repeated = deep and d:pick{layers.residual, d.extreme and layers.dense}
  local shared, early, late
  if not d.is_long and d:chance(d.pp > 1 and 0.5 or 0.03) then
    shared, early, late = spans.tied(d)
  end
  add_block(d, lines, "early", early)
  local routes = not d.framework and d:chance(d.ep > 1 and 0.9 or 0.08)
  local experts_at = routes and math.random(#lines, math.max(depth, #lines))
  while #lines < math.max(depth, d.pp - 1, experts_at and experts_at + 1 or 0) do
    local layer = #lines == experts_at and spans.experts or repeated or d:pick(layers.any)
    add_block(d, lines, "layer" .. #lines, layer(d))
  end
  add_block(d, lines, "late", late)
  add_block(d, lines, "head", layers.linear(d))
  if shared then table.insert(lines, 1, "  " .. shared) end
  return table.concat(lines, "\n")
end

-- The job's fields, and the claims that follow from them.
local function draw_options(d)
  local fields, without = {}, {bits = {}, meaning = {}}
  for _, option in ipairs(options) do
    local value, leaves = option.draw(d)
    if value then
      fields[#fields + 1] = ("  %s = %s,"):format(option[1], value)
      table.insert(without[leaves or option.leaves] or {}, {option[1], "false"})
    end
  end
  if d:chance(0.05) then
    return fields, {"  t:identical(t:eval(model, job), t:eval(model, job))"}
  end
  local claims = {"  local run = t:train(job, {model = model})", '  t:check(true, "it is judged")'}
  for _, claim in ipairs{{"identical", without.bits}, {"equivalent", without.meaning}} do
    if #claim[2] > 0 then
      table.insert(claim[2], {"model", "model"})
      claims[#claims + 1] = ("  t:%s(run, t:train(job, %s))"):format(claim[1], d:fields(claim[2]))
    end
  end
  return fields, claims
end

local function draw_case(d)
  local plans = d.framework and {{2, 1}, {2, 1}, {3, 1}, {1, 2}}
    or {{2, 1}, {2, 1}, {3, 1}, {4, 1}, {8, 1}, {1, 2}, {1, 2}, {1, 3}, {2, 2}, {3, 2}, {2, 3}}
  d.dp, d.tp = table.unpack(d:chance(d.framework and 0.15 or 0.5) and d:pick(plans) or {1, 1})
  local function room(choices) -- a size that the other axes leave ranks for
    local size = d.framework and 1 or d:pick(choices)
    return d.dp * d.tp * (d.pp or 1) * size <= 8 and size or 1
  end
  d.pp = room{1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 4}
  d.ep = room{1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 4}
  d.shares = d.dp * d.ep -- of the batch
  d.batch = d:length(2, true) + d:pick{1, 2} * (d.shares - 1)
  -- A framework's schedules take micro-batches of one size, and one for each stage at least.
  if d.framework and d.tp == 1 and d.dp <= 2 and d:chance(0.08) then
    d.pp = d.dp == 1 and d:pick{2, 3} or 2
    d.micro_batches = d.pp + d:pick{0, 1}
    d.batch = d.micro_batches * d.dp * d:pick{1, 2}
  end
  d.sequence = not d.is_long and d:chance(0.4)
  local input = layers.input(d)
  d.input_blocks = input:find("^nn%.") and 1 or 0
  local blocks = draw_blocks(d)
  local loss = layers.loss(d)
  local fields, claims = draw_options(d)
  return CASE:format(d.batch, input, blocks, loss, table.concat(fields, "\n"),
    table.concat(ALLOW, '", "'), table.concat(claims, "\n"))
end

-- What the text gets for `ls`: its ls.case hands back the body.
local library = setmetatable({case = function(_, _, body) return body end}, {__index = ls})
local globals = setmetatable({require = function() return library end}, {__index = _G})

for _, target in ipairs{"device", "framework"} do
  ls.case(target, {tags = {target}, allow = ALLOW, matrix = {kind = {"sane", "extreme"}}},
    function(t, p)
      math.randomseed(t.seed, #p.kind)
      local text = draw_case(new_draw(p.kind == "extreme", target == "framework"))
      t:reproduce_with(text)
      assert(load(text, nil, "t", globals))()(t)
    end)
end
