local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "Each micro-batch's gradient replaces the sum so far",
  source = "https://github.com/deepspeedai/DeepSpeed/pull/7981",
  tags = {"accumulate"},
  rewrite = function(program)
    for _, add in ipairs(parts.accumulations(program)) do add:bypass(2) end
  end,
}
