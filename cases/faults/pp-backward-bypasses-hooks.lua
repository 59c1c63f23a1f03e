local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "A pipeline's own backward pass never fires the hooks that average the buckets",
  source = "https://github.com/pytorch/pytorch/issues/144530",
  tags = {"pipeline"},
  rewrite = function(program)
    if program.pp == 1 or program.sync ~= "buckets" then return end
    for _, bucket in ipairs(parts.buckets(program)) do
      bucket.reduce:bypass()
      bucket.divide:bypass()
    end
  end,
}
