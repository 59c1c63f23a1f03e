local ls = require "lockstep"

local firsts = {} -- where each dropout starts in the stream, on the first data-parallel rank

ls.fault{
  title = "All data-parallel ranks draw one dropout mask",
  source = "https://github.com/huggingface/transformers/issues/31412",
  tags = {"dropout", "parallel"},
  rewrite = function(program)
    for index, dropout in ipairs(program:find{kind = "dropout"}) do
      local key = index * program.tp + program.rank % program.tp
      if program.rank < program.tp then firsts[key] = dropout.attrs.first end
      dropout:set{first = firsts[key]}
    end
  end,
}
