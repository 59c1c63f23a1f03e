local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "The overflow flag never reaches the optimizer",
  source = "https://github.com/pytorch/pytorch/pull/95847",
  tags = {"scaler"},
  rewrite = function(program)
    for _, update in ipairs(parts.updates(program)) do
      update:change_input(4, function(skip) return skip:filled(0) end)
    end
  end,
}
