local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "Each rank clips its shard by that shard's own norm",
  source = "https://github.com/sgl-project/SpecForge/pull/663",
  tags = {"optimizer", "parallel"},
  rewrite = function(program)
    for _, reduce in ipairs(program:find{kind = "all_reduce", over = "dp", phase = "update"}) do
      local source = parts.behind_views(reduce.inputs[1], true).producer.kind
      if source == "squared_norm" or source == "sum" then reduce:bypass() end
    end
  end,
}
