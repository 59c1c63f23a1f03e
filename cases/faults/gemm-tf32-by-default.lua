local ls = require "lockstep"

local function cut(x)
  local bits = x:bits()
  for index = 1, #bits do bits[index] = bits[index] & ~0x1fff end
  return x:with_bits(bits)
end

ls.fault{
  title = "An f32 matmul cuts its inputs to 10 fraction bits without declaring it",
  source = "https://github.com/pytorch/pytorch/issues/53635",
  tags = {"amp"},
  ops = {matmul = function(call)
    local a, b = table.unpack(call.inputs)
    if a.dtype == "f32" then call:give(1, cut(a):apply("matmul", {cut(b)}, call.attrs)) end
  end},
}
