local ls = require "lockstep"

ls.fault{
  title = "A mask of -inf becomes a large number, so a query that sees no key averages them all",
  tags = {"attention"},
  ops = {attention = function(call)
    local q, k, v, mask = table.unpack(call.inputs)
    if not mask or mask.dtype == "i64" then return end
    local values, changed = mask:values(), false
    for index, value in ipairs(values) do
      if value == -math.huge then values[index], changed = -1e4, true end
    end
    if not changed then return end
    call:give(1, q:apply("attention", {k, v, mask:with_values(values)}, call.attrs))
  end},
}
