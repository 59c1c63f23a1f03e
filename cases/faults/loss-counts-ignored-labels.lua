local ls = require "lockstep"

ls.fault{
  title = "The mean of the loss counts the ignored labels too",
  tags = {"losses"},
  rewrite = function(program)
    for _, mean in ipairs(program:find{kind = "counted_mean"}) do
      mean:set{ignore_index = math.mininteger}
    end
  end,
}
