local ls = require "lockstep"

ls.fault{
  title = "Each rank acts on its own overflow flag",
  source = "https://github.com/pytorch/pytorch/pull/115710",
  tags = {"scaler", "parallel"},
  rewrite = function(program)
    for _, fetch in ipairs(program:find{kind = "fetch", name = "skipped"}) do
      while fetch.inputs[1].producer.kind == "all_reduce" do fetch.inputs[1].producer:bypass() end
    end
  end,
}
