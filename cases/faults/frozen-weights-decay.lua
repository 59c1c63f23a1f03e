local ls = require "lockstep"

ls.fault{
  title = "AdamW decays the weights that have no gradient",
  tags = {"fine_tuning"},
  rewrite = function(program)
    local adamw = program:find{kind = "adamw"}[1]
    if not adamw then return end
    local rate, decay = adamw.inputs[3], adamw.attrs.weight_decay
    for _, fetch in ipairs(program:find{kind = "fetch", name = "weight/*"}) do
      if fetch.inputs[1].producer.kind == "feed" then
        fetch.inputs[1]:replace(function(w) return w * (1 - rate * decay):cast(w.dtype) end)
      end
    end
  end,
}
