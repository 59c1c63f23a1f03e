local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "One layer runs before its parameter has been gathered, on the old one",
  source = "https://github.com/NVIDIA/Megatron-LM/issues/950",
  tags = {"zero"},
  rewrite = function(program)
    local feeds = program:find{kind = "feed", name = "param/*", phase = "forward", micro = 0}
    if program.zero == 0 or #feeds == 0 then return end
    feeds[#feeds].outputs[1]:replace(function(fresh)
      program:remember("last", fresh)
      return parts.recall_or(program, "last", fresh)
    end)
  end,
}
