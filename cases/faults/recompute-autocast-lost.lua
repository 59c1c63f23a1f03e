local ls = require "lockstep"

local function in_f16(x)
  return (x.producer.kind == "cast" and x.producer.inputs[1] or x):cast("f16")
end

ls.fault{
  title = "A bf16 forward pass is recomputed in f16",
  source = "https://github.com/pytorch/pytorch/issues/71124",
  tags = {"recompute"},
  rewrite = function(program)
    for _, matmul in ipairs(program:find{kind = "matmul", phase = "recompute"}) do
      if matmul.outputs[1].dtype == "bf16" then
        matmul.outputs[1]:replace(function()
          local a, b = in_f16(matmul.inputs[1]), in_f16(matmul.inputs[2])
          return a:apply("matmul", {b}, matmul.attrs):cast("bf16")
        end)
      end
    end
  end,
}
