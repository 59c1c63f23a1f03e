local ls = require "lockstep"
local parts = require "parts"

local PASS = 2 -- the micro-batches in one pass of the pipeline

ls.fault{
  title = "Each pass of the pipeline divides what earlier passes left in the gradients again",
  source = "https://github.com/pytorch/torchtitan/issues/1733",
  tags = {"pipeline"},
  rewrite = function(program)
    for _, add in ipairs(program.pp > 1 and parts.accumulations(program) or {}) do
      if add.micro % PASS == 0 then
        add:change_input(1, function(earlier) return earlier / PASS end)
      end
    end
  end,
}
