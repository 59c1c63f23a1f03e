local ls = require "lockstep"

ls.fault{
  title = "Grouped heads are tiled, not interleaved, so a query reads another group's keys",
  tags = {"attention"},
  ops = {attention = function(call)
    local q, k, v, mask = table.unpack(call.inputs)
    if k.shape[2] < 2 or k.shape[2] == q.shape[2] then return end
    local function tiled(x)
      local copies = {}
      for index = 2, q.shape[2] // x.shape[2] do copies[index - 1] = x end
      return x:apply("concat", copies, {axis = 1})
    end
    call:give(1, q:apply("attention", {tiled(k), tiled(v), mask}, call.attrs))
  end},
}
