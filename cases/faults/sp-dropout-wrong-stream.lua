local ls = require "lockstep"

local firsts = {} -- where each dropout starts in the stream, on the first tensor-parallel rank

ls.fault{
  title = "All parts of a split sequence get one dropout mask",
  source = "https://github.com/NVIDIA/Megatron-LM/issues/1256",
  tags = {"sequence"},
  rewrite = function(program)
    for index, dropout in ipairs(program.sequence and program:find{kind = "dropout"} or {}) do
      if program.rank % program.tp == 0 then firsts[index] = dropout.attrs.first end
      dropout:set{first = firsts[index]}
    end
  end,
}
