local ls = require "lockstep"

--- Adds each use of a token to `sum` by itself, so that each addition rounds.
local function add_uses(sum, dy, ids, axis, attrs)
  if axis == #ids.shape then return sum + dy:apply("embedding_grad", {ids}, attrs) end
  for use = 1, ids.shape[axis + 1] do
    local own_dy, own_ids = dy:slice(axis, use - 1, use), ids:slice(axis, use - 1, use)
    sum = add_uses(sum, own_dy, own_ids, axis + 1, attrs)
  end
  return sum
end

ls.fault{
  title = "A repeated token's gradient is added up in the table's 16-bit type",
  source = "https://github.com/tenstorrent/tt-metal/pull/53386",
  tags = {"backward", "amp"},
  ops = {embedding_grad = function(call)
    local zeros, dy, ids = call.outputs[1]:filled(0), table.unpack(call.inputs)
    if zeros.dtype ~= "f16" and zeros.dtype ~= "bf16" then return end
    call:give(1, add_uses(zeros, dy, ids, 0, {first = call.attrs.first, shape = zeros.shape}))
  end},
}
