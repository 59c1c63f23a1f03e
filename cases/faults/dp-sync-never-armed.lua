local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "The reducer never fires, so each rank keeps its own gradients",
  source = "https://github.com/huggingface/trl/issues/7245",
  tags = {"parallel"},
  rewrite = function(program)
    for _, bucket in ipairs(program.sync == "buckets" and parts.buckets(program) or {}) do
      bucket.divide:bypass()
      bucket.reduce:bypass()
    end
  end,
}
