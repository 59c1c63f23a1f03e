local ls = require "lockstep"

ls.fault{
  title = "A cast to 16 bits drops the low bits instead of rounding",
  source = "https://github.com/PaddlePaddle/Paddle/pull/74044",
  tags = {"amp"},
  ops = {cast = function(call)
    local y = call.outputs[1]
    if y.dtype ~= "f16" and y.dtype ~= "bf16" then return end
    local exact, rounded, bits = call.inputs[1]:values(), y:values(), y:bits()
    for index = 1, #bits do
      if math.abs(rounded[index]) > math.abs(exact[index]) then bits[index] = bits[index] - 1 end
    end
    call:give(1, y:with_bits(bits))
  end},
}
