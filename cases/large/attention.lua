-- Fused attention at the lengths of training, with every element audited. Catches a running softmax
-- that loses a block, an index that wraps, and a last tile of one row.
local ls = require "lockstep"
local sizes = require "models.sizes"

local tags = {"large", "kernels", "attention"}

-- The host works out every pair of tokens again, so its speed decides how many heads there are.
local function lengths(t, model, tokens)
  local device = t:device()
  tokens = device.gpu and tokens or device.simulated and tokens // 32 or tokens // 4
  return tokens, model.hidden // model.heads, device.gpu and 4 or 2
end

for _, op in ipairs{"attention", "attention_grad"} do
  ls.case(op .. " over a context", {
    tags = tags, matrix = {model = {"gpt2", "llama3_8b"}, dtype = {"bf16", "f16", "f32"}},
  }, function(t, p)
    local tokens, size, heads = lengths(t, sizes[p.model], p.model == "gpt2" and 1024 or 4096)
    t:kernel_at(op, p.dtype, {tokens, tokens, size, heads}, {calls = 2})
    t:kernel_at(op, p.dtype, {tokens + 1, tokens + 64, size, 1}, {calls = 2})
    t:kernel_at(op, p.dtype, {65, 8192, size, 2}, {calls = 2})
    t:kernel_at(op, p.dtype, {129, tokens, size, 2}, {pattern = "loud_end", calls = 1})
  end)
end

-- As a job, so that frameworks run it too.
ls.case("a long causal attention is as close to f64 as rounding allows", {
  tags = {"large", "attention"}, matrix = {dtype = {"bf16", "f16"}},
}, function(t, p)
  local tokens = t:device().simulated and 257 or t:device().gpu and 2049 or 1025
  local run = t:train{dtype = p.dtype, model = function(m)
    local function heads(name, count)
      return m:param(name, {1, count, tokens, 64}, ls.normal(0, 1))
    end
    local y = ls.attention(heads("q", 2), heads("k", 1), heads("v", 1), {causal = true}):as("y")
    return ls.sum(ls.cast(y * m:input("weights", y:shape(), ls.normal(0, 1)), "f32"))
  end}
  t:check(run:norm("grad/k") > 0, "k has a gradient to judge")
end)
