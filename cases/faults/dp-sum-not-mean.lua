local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "Gradients are summed across ranks where they should be averaged",
  source = "https://github.com/pytorch/pytorch/issues/162338",
  tags = {"parallel"},
  rewrite = function(program)
    for _, bucket in ipairs(parts.buckets(program)) do bucket.divide:bypass() end
  end,
}
