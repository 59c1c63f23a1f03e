local ls = require "lockstep"

ls.fault{
  title = "Later micro-batches take dx from a cache of the transposed weight that nothing filled",
  source = "https://github.com/NVIDIA/TransformerEngine/issues/539",
  tags = {"fp8"},
  rewrite = function(program)
    for _, product in ipairs(program:find{kind = "scaled_matmul", phase = "backward"}) do
      if product.micro > 0 and product.attrs.transpose_a == 0 then
        product:change_input(2, function(weight) return weight:filled(0) end)
      end
    end
  end,
}
