-- All 65,536 inputs of each 16-bit unary op and cast, and every tie of each cast to 16 bits.
-- Catches an approximation that fails on a narrow range, and a cast that truncates or rounds twice.
local ls = require "lockstep"

local halves = {f16 = true, bf16 = true}
local floats = {f16 = true, bf16 = true, f32 = true, f64 = true}

for _, kernel in ipairs(ls.kernels{features = true}) do
  local wanted = halves[kernel.name:match("^cast to (.*)")] and floats or halves
  local dtypes = {}
  for _, dtype in ipairs(kernel.dtypes) do
    if wanted[dtype] then dtypes[#dtypes + 1] = dtype end
  end
  if kernel.unary then
    ls.case(kernel.name, {tags = {"kernels"}, matrix = {dtype = dtypes}}, function(t, p)
      t:every_input(kernel.name, p.dtype)
    end)
  end
end
