local ls = require "lockstep"
local parts = require "parts"

ls.fault{
  title = "Beside an f32 parameter, the 16-bit ones are updated without their masters",
  source = "https://github.com/PaddlePaddle/Paddle/pull/38991",
  tags = {"optimizer", "amp"},
  rewrite = function(program)
    local updates, has_plain = parts.updates(program), false
    for _, update in ipairs(updates) do
      has_plain = has_plain or update.attrs.multi_precision == 0
    end
    for _, update in ipairs(has_plain and updates or {}) do
      if update.attrs.multi_precision == 1 then
        update:change_input(1, function(master) return master:cast(program.half, "f32") end)
      end
    end
  end,
}
