local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "Autocast keeps the first step's 16-bit weights",
  source = "https://github.com/X-GenGroup/Flow-Factory/pull/186",
  tags = {"amp"},
  rewrite = function(program)
    for index, cast in ipairs(program:find{kind = "cast", phase = "forward"}) do
      if parts.is_param(cast.inputs[1]) and cast.outputs[1].dtype == program.half then
        cast.outputs[1]:replace(function(fresh)
          local cached = parts.recall_or(program, "cast " .. index, fresh)
          program:remember("cast " .. index, cached)
          return cached
        end)
      end
    end
  end,
}
