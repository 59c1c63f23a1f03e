-- Multiplies the gradient of any parameter named "times N", except in f64. No op is wrong and the
-- twin is right, so only the envelope can tell.
local ls = require "lockstep"

ls.fault{
  title = "A gradient is multiplied by the number in its parameter's name",
  rewrite = function(program)
    for _, fetch in ipairs(program:find{kind = "fetch", name = "raw_grad/times *"}) do
      local factor = tonumber(fetch.name:match("times (.*)")) or 0 / 0
      if fetch.inputs[1].dtype ~= "f64" then
        fetch.inputs[1]:replace(function(g) return g * g:filled(factor) end)
      end
    end
  end,
}
