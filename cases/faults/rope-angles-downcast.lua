local ls = require "lockstep"

local function is_constant(x)
  return x.producer.kind == "feed" and x.producer.name:find("^constant/")
end

ls.fault{
  title = "Autocast runs a product of constant tables in 16 bits",
  source = "https://github.com/huggingface/transformers/pull/29285",
  tags = {"amp"},
  rewrite = function(program)
    for _, matmul in ipairs(program.half and program:find{kind = "matmul"} or {}) do
      local a, b = table.unpack(matmul.inputs)
      if is_constant(a) and is_constant(b) then
        matmul.outputs[1]:replace(function(y)
          return a:cast(program.half):apply("matmul", {b:cast(program.half)}, matmul.attrs)
            :cast(y.dtype)
        end)
      end
    end
  end,
}
