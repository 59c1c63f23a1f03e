-- The parts of a random model that put pipelines and experts to work, in the form of layers.lua.
local spans = {}

--- A mixture of experts, of which each rank gets at least one.
function spans.experts(d)
  local count, inner = math.max(d.ep, 2) + d:pick{0, 0, 1, d.ep}, d:length(math.max(d.tp, 2))
  local function weight(name, rows, columns, tp)
    return ('m:param("%s", {%d, %s, %s}, %s, %s)'):format(name, count, rows, columns, d:source(0.2),
      d:fields{{"experts", true}, {"tp", d.tp > 1 and inner >= d.tp and d:chance(0.6) and tp}})
  end
  local hidden = ("ls.matmul(h, %s)"):format(weight("up", "x:size(-1)", inner, 2))
  if d:chance(0.3) then hidden = ("%s + %s"):format(hidden, weight("bias", 1, inner, 2)) end
  hidden = d:pick{"ls.tanh(%s)", "ls.relu(%s)", "ls.dropout(nn.silu(%s), 0.3)"}:format(hidden)
  local scores = d:pick{"ls.softmax(%s)", "ls.softmax(%s)", "ls.sigmoid(%s)"}:format(
    ('nn.linear(m, "router", x, %d, %s)'):format(count, d:fields{
      {"tp", d.tp > 1 and count >= d.tp and d:pick{false, '"column"'}},
      {"init", d:dare(0.3) and d:source(0.6)}}))
  local k = math.random(count)
  return ("x + nn.route(x, %s, %d, function(h) return ls.matmul(%s, %s) end, %s)"):format(
    scores, k, hidden, weight("down", inner, "x:size(-1)", 1),
    d:fields{{"normalize", k > 1 and d:chance(0.5)}})
end

--- A statement, and two layers that go first and last. They share a weight and an activation.
function spans.tied(d)
  local width = d:length(3)
  local statement = ('local first, tied = x, m:param("tied", {x:size(-1), %d}, ls.xavier(), %s)')
    :format(width, d:fields{{"tp", d.tp > 1 and width >= d.tp and 1}})
  return statement, "x + ls.matmul(ls.tanh(ls.matmul(x, tied)), ls.transpose(tied, 0, 1))",
    "x + ls.reshape(ls.mean(ls.reshape(ls.tanh(ls.matmul(first, tied)), {batch, -1}), -1), "
      .. "#x:shape() == 2 and {batch, 1} or {batch, 1, 1})"
end

return spans
