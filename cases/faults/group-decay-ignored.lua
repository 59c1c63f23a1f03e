local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "A fused optimizer gives every group the largest weight decay",
  tags = {"fine_tuning"},
  rewrite = function(program)
    local updates, decay = parts.updates(program), 0
    for _, update in ipairs(updates) do decay = math.max(decay, update.attrs.weight_decay) end
    for _, update in ipairs(updates) do
      if update.attrs.weight_decay ~= decay then update:set{weight_decay = decay} end
    end
  end,
}
