local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "Gradients are reduced after the first micro-batch, and never again",
  source = "https://github.com/InfiniTensor/InfiniTrain/pull/213",
  tags = {"parallel"},
  rewrite = function(program)
    local bucket = program.micro_batches > 1 and parts.buckets(program)[1]
    for _, fetch in ipairs(bucket and program:find{kind = "fetch", name = "local_grad/*"} or {}) do
      local total = fetch.inputs[1]
      local first = total
      while first.producer.micro > 0 do first = first.producer.inputs[1] end
      local reduced = parts.fetch(program, "raw_grad/" .. fetch.name:sub(#"local_grad/" + 1))
      reduced.inputs[1]:replace(function()
        return (first / program.dp):apply("all_reduce", {}, bucket.reduce.attrs) + (total - first)
      end)
    end
  end,
}
