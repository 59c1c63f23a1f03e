-- Buckets take turns at two buffers, so the third overwrites the first.
local ls = require "lockstep"
local parts = require "parts"

local TAKES_APART = {cast = true, slice = true, reshape = true}

-- Moves the reduction, and the ops that take its result apart.
local function delay(op)
  op:move()
  for _, reader in ipairs(op.outputs[1]:readers()) do
    if TAKES_APART[reader.kind] then delay(reader) end
  end
end

ls.fault{
  title = "A bucket's buffer is refilled while its reduction still reads it",
  source = "https://github.com/deepspeedai/DeepSpeed/pull/5606",
  tags = {"parallel"},
  rewrite = function(program)
    local buckets = program.sync == "buckets" and parts.buckets(program) or {}
    if #buckets < 3 then return end
    local slow, refill = buckets[1].reduce, buckets[3].reduce
    refill:before()
    delay(slow)
    slow:change_input(1, function(own)
      local new, length = refill.inputs[1]:cast(own.dtype), own.shape[1]
      if new.shape[1] >= length then return new:slice(0, 0, length) end
      return new:apply("concat", {own:slice(0, new.shape[1], length)})
    end)
  end,
}
