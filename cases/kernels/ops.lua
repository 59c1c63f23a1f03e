-- Every op in every type, on empty, odd and tile-edge shapes and on special values. Catches a
-- kernel that mishandles a tail, a broadcast, a subnormal or a NaN, or writes outside its output.
local ls = require "lockstep"

for _, kernel in ipairs(ls.kernels{features = true}) do
  if not kernel.collective then
    ls.case(kernel.name, {tags = {"kernels"}, matrix = {dtype = kernel.dtypes}}, function(t, p)
      t:kernel(kernel.name, p.dtype)
    end)
  end
end
