local ls = require "lockstep"

ls.fault{
  title = "Loading a checkpoint leaves the masters as they were when the model was built",
  source = "https://github.com/NVIDIA/apex/pull/42",
  tags = {"resume"},
  restore = function(program)
    for _, feed in ipairs(program:find{kind = "feed", name = "saved/weight/*"}) do
      feed:set{name = feed.name:sub(#"saved/" + 1)}
    end
  end,
}
