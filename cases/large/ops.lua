-- The other ops of a training step at the sizes of real models, with every element audited. Catches
-- a sum that stalls, a masked block that spoils its row, and an index that wraps past 2^31.
local ls = require "lockstep"
local sizes = require "models.sizes"

local TOKENS = 131072
local tags = {"large", "kernels"}
local dtypes = {"bf16", "f16", "f32"}
local by_model = {tags = tags, matrix = {model = {"gpt2", "llama3_8b"}, dtype = dtypes}}

-- `copies` is how many tensors of rows by columns the op has.
local function fit(t, dtype, rows, columns, copies, on_gpu)
  local most = sizes.most_elements(t, dtype, copies, on_gpu or 2 ^ 26)
  return sizes.shrink({rows, columns}, 3, function(m, n) return m * n <= most end)
end

for _, op in ipairs{
  "softmax", "softmax_grad", "cross_entropy", "cross_entropy_grad", "token_cross_entropy",
  "token_cross_entropy_grad",
} do
  ls.case(op .. " over a vocabulary", by_model, function(t, p)
    local lengths = fit(t, p.dtype, 4096, sizes[p.model].vocabulary, 3)
    t:kernel_at(op, p.dtype, lengths, {calls = 2})
    lengths[1] = math.min(lengths[1], 12)
    for _, pattern in ipairs{"mask", "raised", "loud_end"} do
      t:kernel_at(op, p.dtype, lengths, {pattern = pattern, calls = 2})
    end
  end)
end

for _, op in ipairs{"layer_norm", "layer_norm_grad"} do
  ls.case(op .. " over a batch", by_model, function(t, p)
    local hidden = sizes[p.model].hidden
    t:kernel_at(op, p.dtype, fit(t, p.dtype, TOKENS, hidden, 3), {calls = 1})
    t:kernel_at(op, p.dtype, fit(t, p.dtype, hidden - 1, hidden, 3), {calls = 2})
  end)
end

for _, op in ipairs{"embedding", "embedding_grad"} do
  ls.case(op .. " in a whole table", by_model, function(t, p)
    local model = sizes[p.model]
    local rows, width = table.unpack(fit(t, p.dtype, model.vocabulary, model.hidden, 2, 2 ^ 29))
    t:kernel_at(op, p.dtype, {rows, width, 16384})
    t:kernel_at(op, p.dtype, {3, math.min(width, 64), TOKENS}) -- every token is frequent
  end)
end

for _, op in ipairs{"sum", "mean", "squared_norm", "mse", "weighted_mean", "counted_mean"} do
  ls.case(op .. " of a whole weight", {tags = tags, matrix = {dtype = dtypes}}, function(t, p)
    local lengths = {sizes.llama3_8b.inner, t:device().gpu and sizes.llama3_8b.hidden or 2560}
    lengths = t:device().gpu and fit(t, p.dtype, lengths[1], lengths[2], 2) or lengths
    t:kernel_at(op, p.dtype, {1, lengths[1] * lengths[2]}, {calls = 1})
    t:kernel_at(op, p.dtype, fit(t, p.dtype, lengths[1], lengths[2], 2), {calls = 4})
  end)
end

for _, op in ipairs{"adam", "adamw"} do
  ls.case(op .. " on a whole weight", by_model, function(t, p)
    local model = sizes[p.model]
    t:kernel_at(op, p.dtype, fit(t, p.dtype, model.inner, model.hidden, 16), {calls = 3})
  end)
end

for _, op in ipairs{"all_reduce", "all_gather", "reduce_scatter", "all_to_all"} do
  ls.case(op .. " of a whole gradient", {
    tags = {"large", "kernels", "parallel"}, matrix = {ranks = {2, 8}, dtype = dtypes},
  }, function(t, p)
    local model, copies = sizes.llama3_8b, p.ranks * (p.ranks + 1)
    local lengths = fit(t, p.dtype, model.inner, model.hidden, copies, 2 ^ 29 / copies)
    if not t:device().gpu then lengths[2] = lengths[2] // p.ranks end
    t:kernel_at(("%s on %d ranks"):format(op, p.ranks), p.dtype, lengths, {calls = 1})
  end)
end

-- 16,752 tokens of Llama 3's logits are just over 2^31 elements.
for _, op in ipairs{
  "add", "cast to f16", "transpose", "sum", "softmax", "cross_entropy_grad", "layer_norm",
  "embedding",
} do
  ls.case(op .. " on the largest tensor that fits", {tags = tags}, function(t)
    local lengths = fit(t, "bf16", sizes.llama3_8b.vocabulary, 16752, 3, 2 ^ 32)
    if op == "embedding" then
      lengths[3] = 4096
    elseif op ~= "layer_norm" then
      lengths = {lengths[2], lengths[1]}
    end
    t:kernel_at(op, "bf16", lengths, {calls = 1})
  end)
end
