local ls = require "lockstep"

ls.fault{
  title = "Gradients are unscaled, but the loss was never scaled",
  source = "https://github.com/deepspeedai/DeepSpeed/pull/7839",
  tags = {"scaler"},
  rewrite = function(program)
    for _, feed in ipairs(program:find{kind = "feed", name = "scale", phase = "backward"}) do
      feed.outputs[1]:replace(function(scale) return scale:filled(1) end)
    end
  end,
}
