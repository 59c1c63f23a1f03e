local ls = require "lockstep"

ls.fault{
  title = "A skipped step moves the learning-rate schedule on",
  source = "https://github.com/huggingface/accelerate/issues/4242",
  tags = {"scaler", "optimizer"},
  rewrite = function(program)
    for _, schedule in ipairs(program:find{kind = "schedule"}) do
      schedule:change_input(3, function(skip) return skip:filled(0) end)
    end
  end,
}
