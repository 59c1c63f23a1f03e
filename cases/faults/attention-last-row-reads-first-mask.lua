local ls = require "lockstep"

local TILE = 64

ls.fault{
  title = "A query that is alone in attention's last tile reads the first query's mask",
  source = "https://github.com/pytorch/pytorch/issues/191937",
  tags = {"attention"},
  ops = {attention = function(call)
    local q, k, v, mask = table.unpack(call.inputs)
    local last = q.shape[3] - 1
    if not mask or last == 0 or last % TILE ~= 0 or mask.shape[#mask.shape - 1] ~= last + 1 then
      return
    end
    local misread = mask:slice(-2, 0, last)
      :apply("concat", {mask:slice(-2, 0, 1)}, {axis = #mask.shape - 2})
    local wrong = q:apply("attention", {k, v, misread}, call.attrs):slice(2, last, last + 1)
    call:give(1, call.outputs[1]:slice(2, 0, last):apply("concat", {wrong}, {axis = 2}))
  end},
}
