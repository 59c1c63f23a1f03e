local ls = require "lockstep"

ls.fault{
  title = "A split layer's partial input gradient is taken for the whole",
  source = "https://github.com/pytorch/torchtitan/issues/1805",
  tags = {"parallel"},
  rewrite = function(program)
    for _, reduce in ipairs(program:find{kind = "all_reduce", over = "tp", phase = "backward"}) do
      if not program.sequence then reduce:bypass() end
    end
  end,
}
