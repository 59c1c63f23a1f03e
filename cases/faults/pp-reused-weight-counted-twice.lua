local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "A stage's split backward pass counts one use of a reused weight twice",
  source = "https://github.com/pytorch/pytorch/issues/180952",
  tags = {"pipeline"},
  rewrite = function(program)
    if program.pp == 1 then return end
    local function visit(gradient)
      local add = parts.behind_views(gradient, true).producer
      if add.kind ~= "add" then return end
      local earlier, later = table.unpack(add.inputs)
      if earlier.producer.micro < add.micro then -- an accumulation
        visit(earlier)
        visit(later)
      elseif earlier.producer.kind == "matmul" and later.producer.kind == "matmul" then
        add:change_input(2, function(use) return use + use end)
      end
    end
    for _, fetch in ipairs(program:find{kind = "fetch", name = "local_grad/*"}) do
      visit(fetch.inputs[1])
    end
  end,
}
