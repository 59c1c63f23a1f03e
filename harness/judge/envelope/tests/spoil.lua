-- Multiplies the gradient of any parameter named "times N", and spoils the top k in blocks named
-- "coarse" and "greedy", except in f64. No op is wrong and the twin is right, so only the envelope
-- can tell.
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
    for _, top in ipairs(program:find{kind = "top_k_mask"}) do
      local dtype = top.inputs[1].dtype
      if dtype ~= "f64" and top.scope == "coarse" then
        top:change_input(1, function(scores) return scores:cast("bf16", dtype) end)
      elseif dtype ~= "f64" and top.scope == "greedy" then
        top:set{k = top.attrs.k + 1}
      end
    end
  end,
}
