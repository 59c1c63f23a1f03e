local ls = require "lockstep"

ls.fault{
  title = "A checkpoint leaves out the history of amaxes",
  source = "https://github.com/NVIDIA/TransformerEngine/issues/982",
  tags = {"fp8", "resume"},
  restore = function(program)
    for _, feed in ipairs(program:find{kind = "feed", name = "saved/amax/*"}) do
      feed.outputs[1]:replace(function(history) return history:filled(0) end)
    end
  end,
}
