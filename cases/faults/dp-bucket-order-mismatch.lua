local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "One rank lays two gradients of one size out in the other order",
  source = "https://github.com/deepspeedai/DeepSpeed/issues/2343",
  tags = {"parallel"},
  rewrite = function(program)
    for _, bucket in ipairs(program.rank // program.tp == 1 and parts.buckets(program) or {}) do
      local members, slices = bucket.concat.inputs, bucket.reduce.outputs[1]:readers()
      if slices[1].kind == "cast" then slices = slices[1].outputs[1]:readers() end
      local first_of_size = {}
      for b, member in ipairs(members) do
        local a = first_of_size[member.shape[1]]
        if a and slices[b].kind == "slice" then
          bucket.concat:change_input(a, members[b])
          bucket.concat:change_input(b, members[a])
          local place_a, place_b = slices[a].attrs, slices[b].attrs
          slices[a]:set(place_b)
          slices[b]:set(place_a)
          break
        end
        first_of_size[member.shape[1]] = b
      end
    end
  end,
}
