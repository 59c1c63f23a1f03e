-- The block of the model's first parameter is the one that is fed raw data.
local ls = require "lockstep"

local function block_of(op)
  return op.scope:match("^[^.]*")
end

ls.fault{
  title = "A recomputed block whose input needs no gradient gets none for its parameters",
  source = "https://github.com/huggingface/transformers/issues/21381",
  tags = {"recompute"},
  rewrite = function(program)
    local first = program:find{kind = "feed", name = "param/*"}[1]
    local block, recomputed = first and block_of(first), false
    for _, op in ipairs(program:find{phase = "recompute"}) do
      recomputed = recomputed or block_of(op) == block
    end
    if not recomputed then return end
    for _, fetch in ipairs(program:find{kind = "fetch", name = "local_grad/*"}) do
      if block_of(fetch) == block then
        fetch.inputs[1]:replace(function(g) return g:filled(0) end)
      end
    end
  end,
}
