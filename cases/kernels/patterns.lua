-- Special values where training puts them. Catches an online softmax that gives NaN when a row
-- starts with a masked block, a loss that a large shared offset erases, and a cast that rounds a
-- NaN's payload into a number.
local ls = require "lockstep"

for _, kernel in ipairs(ls.kernels{features = true}) do
  local dtypes = {}
  for _, dtype in ipairs(kernel.dtypes) do
    if dtype:find("f") then dtypes[#dtypes + 1] = dtype end
  end
  local wanted = kernel.op ~= "fill" and (not kernel.collective or kernel.name:find("on 3 ranks"))
  if kernel.axes > 0 and wanted then
    ls.case(kernel.name, {tags = {"kernels"}, matrix = {dtype = dtypes}}, function(t, p)
      t:patterns(kernel.name, p.dtype)
    end)
  end
end
