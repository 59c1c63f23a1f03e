local ls = require "lockstep"

ls.fault{
  title = "Recomputation scales by a history that already holds this step's amax",
  source = "https://github.com/NVIDIA/TransformerEngine/issues/1723",
  tags = {"fp8", "recompute"},
  rewrite = function(program)
    for _, quantize in ipairs(program:find{kind = "quantize", phase = "recompute"}) do
      if #quantize.inputs[2].shape == 0 then
        quantize:change_input(2, function(saved)
          local function listed(amax) return amax:apply("reshape", {}, {shape = {1}}) end
          return listed(saved):apply("concat", {listed(quantize.inputs[1]:apply("amax"))})
            :apply("amax")
        end)
      end
    end
  end,
}
