-- Catches updates and weight decay that are applied to the 16-bit copy, where they round away.
local ls = require "lockstep"

local tags = {"optimizer", "amp"}
local o2 = {level = "O2", dtype = "bf16"}

-- Each weight's gradient is `slope`. The norm's f32 parameters make the optimizer mix both kinds.
local function ramp(slope)
  return function(m)
    local x = m:input("x", {2, 4}, ls.normal(0, 1))
    local w = m:param("w", {4}, ls.fill(1))
    return ls.mean(ls.nn.layer_norm(m, "norm", x)) + ls.sum(w * slope)
  end
end

ls.case("updates below half a 16-bit step add up in the master", {tags = tags}, function(t)
  local run = t:train{model = ramp(1), steps = 16, optimizer = ls.sgd{lr = 2 ^ -11}, amp = o2}
  t:equal(run:at{step = 1}:values("param/w")[1], 1)
  t:equal(run:values("weight/w")[1], 1 - 16 * 2 ^ -11)
  t:equal(run:values("param/w")[1], 1 - 16 * 2 ^ -11)
end)

ls.case("weight decay shrinks the master", {tags = tags}, function(t)
  local adamw = ls.adamw{lr = 2 ^ -7, weight_decay = 2 ^ -6}
  local run = t:train{model = ramp(0), optimizer = adamw, amp = o2}
  t:equal(run:values("weight/w")[1], 1 - 2 ^ -13)
  t:equal(run:values("param/w")[1], 1)
end)
