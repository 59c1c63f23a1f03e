-- Every collective in every type, on 1, 2, 3, 4 and 8 ranks. Catches a lost or doubled member, a
-- chunk that is misplaced when the ranks do not divide the tensor, and members that disagree.
local ls = require "lockstep"

local tags = {"kernels", "parallel"}

for _, kernel in ipairs(ls.kernels{features = true}) do
  if kernel.collective then
    ls.case(kernel.name, {tags = tags, matrix = {dtype = kernel.dtypes}}, function(t, p)
      t:kernel(kernel.name, p.dtype)
    end)
  end
end
