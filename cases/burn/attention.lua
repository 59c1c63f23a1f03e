-- Attention keeps the multipliers, the units for exp and shared memory busy at once, which no
-- product does. The seed chooses the type and the shape.
local ls = require "lockstep"

local function any(list) return list[math.random(#list)] end

ls.case("attention", {tags = {"burn", "attention"}}, function(t)
  local device = t:device()
  local unit = device.gpu and 256 or device.simulated and 16 or 64
  for _, op in ipairs{"attention", "attention_grad"} do
    local tokens = unit * math.random(2, 6) + any{0, 0, 1}
    t:kernel_at(op, any{"bf16", "bf16", "f16", "f32"},
      {tokens, tokens, any{64, 128}, device.gpu and 8 or 2}, {calls = 1})
  end
end)
