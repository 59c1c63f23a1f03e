local ls = require "lockstep"

ls.fault{
  title = "Each rank keeps its own part of the router's gradient",
  source = "https://github.com/huggingface/transformers/pull/48205",
  tags = {"experts"},
  rewrite = function(program)
    for _, reduce in ipairs(program:find{kind = "all_reduce", over = "ep", phase = "backward"}) do
      if reduce.scope:find("router$") then reduce:bypass() end
    end
  end,
}
