local ls = require "lockstep"

ls.fault{
  title = "A checkpoint leaves out the scaler's counters",
  source = "https://github.com/facebookresearch/metaseq/issues/3",
  tags = {"resume"},
  restore = function(program)
    for _, feed in ipairs(program:find{kind = "feed", name = "saved/scaler/*"}) do
      feed.outputs[1]:replace(function(count) return count:filled(0) end)
    end
  end,
}
