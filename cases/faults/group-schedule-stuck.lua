local ls = require "lockstep"

ls.fault{
  title = "The schedule moves only the first group's rate on",
  tags = {"fine_tuning"},
  rewrite = function(program)
    for index, schedule in ipairs(program:find{kind = "schedule"}) do
      if index > 1 then schedule:change_input(2, function(updates) return updates:filled(0) end) end
    end
  end,
}
