local ls = require "lockstep"

ls.fault{
  title = "A cast to bf16 rounds a NaN's bits like a number's, which can leave an infinity",
  source = "https://github.com/tile-ai/tilelang/issues/2481",
  tags = {"kernels"},
  ops = {cast = function(call)
    local x, y = call.inputs[1], call.outputs[1]
    if x.dtype ~= "f32" or y.dtype ~= "bf16" then return end
    local bits = x:bits()
    for index, word in ipairs(bits) do
      local tie_goes_up = word >> 16 & 1
      bits[index] = (word + 0x7fff + tie_goes_up) >> 16 & 0xffff
    end
    call:give(1, y:with_bits(bits))
  end},
}
