local ls = require "lockstep"

ls.fault{
  title = "A tied weight's reduced shard is added to the other stage's unreduced values",
  source = "https://github.com/NVIDIA/Megatron-LM/issues/844",
  tags = {"pipeline", "zero"},
  rewrite = function(program)
    for _, tie in ipairs(program:find{kind = "all_reduce", over = "pp", phase = "backward"}) do
      local reduced = tie.inputs[1]
      local scatter = reduced.producer
      if scatter.kind == "reduce_scatter" then
        local index, unreduced = scatter.attrs.index, nil
        tie:change_input(1, function()
          unreduced = scatter.inputs[1]:slice(0, index, index + 1)
            :apply("reshape", {}, {shape = reduced.shape})
          return unreduced
        end)
        tie.outputs[1]:replace(function(sum) return sum - unreduced + reduced end)
      end
    end
  end,
}
