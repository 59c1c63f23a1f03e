local ls = require "lockstep"

ls.fault{
  title = "Loading a checkpoint casts the optimizer's state to the type of its parameter",
  source = "https://github.com/pytorch/pytorch/issues/43706",
  tags = {"resume", "optimizer"},
  restore = function(program)
    for _, feed in ipairs(program:find{kind = "feed", name = "saved/state/*"}) do
      local name = feed.name:match("^saved/state/(.*)/")
      local param = program:find{kind = "feed", name = "saved/param/" .. name}[1].outputs[1]
      feed.outputs[1]:replace(function(state) return state:cast(param.dtype, state.dtype) end)
    end
  end,
}
