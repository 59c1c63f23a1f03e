-- Catches an op whose value or gradient means something else on a backend: a biased variance, the
-- other GELU, a broadcast summed over the wrong axis. In f64, rounding hides none of these.
local ls = require "lockstep"

local any, positive = ls.normal(0, 1), ls.uniform(0.5, 2)

local function ids(m, shape, count)
  return m:input("ids", shape, ls.integers(0, count))
end

local cube = ls.custom{
  forward = function(x) return x * x * x, x end,
  backward = function(dy, x) return dy * 3 * x * x end,
}

-- Each is {name, the shapes of its trained operands, function(operands..., m), source = theirs}.
local ops = {
  {"neg", {{3, 5}}, function(x) return -x end},
  {"add", {{2, 1, 5}, {3, 1}}, function(a, b) return a + b end},
  {"sub", {{5}, {3, 5}}, function(a, b) return a - b end},
  {"mul", {{3, 5}, {}}, function(a, b) return a * b end},
  {"div", {{3, 1}, {3, 5}}, function(a, b) return a / b end, source = positive},
  {"numbers", {{3, 5}}, function(x) return (0.1 - x) * 0.3 + 0.7 / x end, source = positive},
  {"sqrt", {{3, 5}}, function(x) return ls.sqrt(x) end, source = positive},
  {"rsqrt", {{3, 5}}, function(x) return ls.rsqrt(x) end, source = positive},
  {"log", {{3, 5}}, function(x) return ls.log(x) end, source = positive},
  {"exp", {{3, 5}}, function(x) return ls.exp(x) end},
  {"sin", {{3, 5}}, function(x) return ls.sin(x) end},
  {"cos", {{3, 5}}, function(x) return ls.cos(x) end},
  {"detach", {{3, 5}}, function(x) return x * ls.detach(x) end},
  {"relu", {{8, 9}}, function(x) return ls.relu(x) end},
  {"tanh", {{3, 5}}, function(x) return ls.tanh(x) end},
  {"sigmoid", {{3, 5}}, function(x) return ls.sigmoid(x) end},
  {"gelu", {{3, 5}}, function(x) return ls.gelu(x) end},
  {"gelu_tanh", {{3, 5}}, function(x) return ls.gelu(x, {approximate = "tanh"}) end},
  {"cast", {{3, 5}}, function(x) return ls.cast(ls.cast(x, "f32"), "f64") end},
  {"matmul", {{3, 4}, {4, 5}}, function(a, b) return ls.matmul(a, b) end},
  {"matmul_batched", {{2, 3, 4}, {2, 4, 5}}, function(a, b) return ls.matmul(a, b) end},
  {"matmul_broadcast", {{2, 1, 3, 4}, {3, 4, 5}}, function(a, b) return ls.matmul(a, b) end},
  {"matmul_vector", {{2, 3, 4}, {4}}, function(a, b) return ls.matmul(a, b) end},
  {"sum", {{3, 5}}, function(x) return ls.sum(x) end},
  {"sum_axis", {{2, 3, 5}}, function(x) return ls.sum(x, 1) end},
  {"mean", {{3, 5}}, function(x) return ls.mean(x) end},
  {"mean_axis", {{2, 3, 5}}, function(x) return ls.mean(x, -2, {keepdim = true}) end},
  {"softmax", {{2, 3, 5}}, function(x) return ls.softmax(x) end},
  {"layer_norm", {{2, 3, 5}, {5}, {5}}, function(x, g, b) return ls.layer_norm(x, g, b) end},
  {"dropout", {{8, 9}}, function(x) return ls.dropout(x, 0.3) end},
  {"embedding", {{5, 4}}, function(rows, m) return ls.embedding(rows, ids(m, {2, 6}, 5)) end},
  {"mse", {{3, 5}, {3, 5}}, function(x, y) return ls.mse(x, y) end},
  {"cross_entropy", {{4, 5}}, function(x, m) return ls.cross_entropy(x, ids(m, {4}, 5)) end},
  {"cross_entropy_none", {{2, 3, 5}}, function(x, m)
    return ls.cross_entropy(x, ids(m, {2, 3}, 5), {reduction = "none"})
  end},
  {"weighted_mean", {{3, 5}, {3, 5}}, function(x, w) return ls.weighted_mean(x, w) end,
    source = positive},
  {"reshape", {{2, 3, 4}}, function(x) return ls.reshape(x, {4, -1}) end},
  {"expand", {{3, 1}}, function(x) return ls.expand(x, {2, -1, 4}) end},
  {"tile", {{2, 3}}, function(x) return ls.tile(x, {2, 1, 2}) end},
  {"repeat_interleave", {{2, 3}}, function(x) return ls.repeat_interleave(x, 2, 0) end},
  {"transpose", {{2, 3, 4}}, function(x) return ls.transpose(x, 0, 2) end},
  {"slice", {{2, 5, 3}}, function(x) return ls.slice(x, 1, 1, 4) end},
  {"concat", {{2, 1, 3}, {2, 4, 3}}, function(a, b) return ls.concat({a, b, a}, 1) end},
  {"custom", {{3, 5}}, function(x) return cube(x) end},
}

local function has_nonzero(values)
  for _, value in ipairs(values) do
    if value ~= 0 then return true end
  end
  return false
end

for _, op in ipairs(ops) do
  local name, shapes, apply = table.unpack(op)

  -- Weighting the elements at random makes each one's value and gradient count.
  local function model(m)
    local operands = {}
    for index, shape in ipairs(shapes) do
      operands[index] = m:param("x" .. index, shape, op.source or any)
    end
    operands[#operands + 1] = m
    local y = apply(table.unpack(operands)):as("y")
    return ls.sum(y * m:constant("weights", y:shape(), positive))
  end

  ls.case(name, {tags = {"ops"}}, function(t)
    local run = t:train{model = model, dtype = "f64"}
    for index = 1, #shapes do
      t:check(has_nonzero(run:values("grad/x" .. index)), "each operand has a gradient to judge")
    end
  end)
end
