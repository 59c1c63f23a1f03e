local ls = require "lockstep"

local TILE = 32

ls.fault{
  title = "The kernel that scales by columns stores its first tile without transposing it back",
  source = "https://github.com/pytorch/ao/issues/4652",
  tags = {"fp8", "kernels"},
  ops = {quantize = function(call)
    local q = call.outputs[1]
    local rows, columns = q.shape[1], q.shape[2]
    if call.attrs.block_columns ~= 1 or rows < TILE or columns < TILE then return end
    local top = q:slice(0, 0, TILE)
    local tile = top:slice(1, 0, TILE):apply("transpose", {}, {a = 0, b = 1})
    top = tile:apply("concat", {top:slice(1, TILE, columns)}, {axis = 1})
    call:give(1, top:apply("concat", {q:slice(0, TILE, rows)}, {axis = 0}))
  end},
}
