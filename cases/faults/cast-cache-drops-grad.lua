local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "A cached cast has no link to its weight, which gets no gradient through it",
  source = "https://github.com/pytorch/pytorch/issues/112583",
  tags = {"amp"},
  rewrite = function(program)
    for _, fetch in ipairs(program:find{kind = "fetch", name = "local_grad/*"}) do
      local cast = parts.behind_views(fetch.inputs[1]).producer
      if cast.kind == "cast" and cast.inputs[1].dtype == program.half then
        cast.outputs[1]:replace(function(g) return g:filled(0) end)
      end
    end
  end,
}
