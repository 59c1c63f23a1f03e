local ls = require "lockstep"

local LARGEST_SUBNORMAL = {f16 = 2 ^ -14 - 2 ^ -24, f32 = 2 ^ -126 - 2 ^ -149}

local function flushed(x)
  local limit = LARGEST_SUBNORMAL[x.dtype]
  if not limit then return x end
  local wide = x:cast("f64")
  return wide:apply("relu_grad", {wide * wide - limit * limit}):cast(x.dtype)
end

ls.fault{
  title = "The matmuls of the backward pass read subnormal numbers as zero",
  source = "https://github.com/pytorch/pytorch/issues/182952",
  tags = {"backward", "amp"},
  rewrite = function(program)
    for _, matmul in ipairs(program:find{kind = "matmul", phase = "backward"}) do
      matmul:change_input(1, flushed)
      matmul:change_input(2, flushed)
    end
  end,
}
