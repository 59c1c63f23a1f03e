-- The GPT of cases/paddle/gpt_amp.lua at upstream's size, on one card, for time_steps.
local ls = require "lockstep"
local upstream = require "models.paddle.gpt_amp"

ls.case("step", {matrix = {dtype = {"f32", "f16"}}}, function(t, p)
  local program = t:compile(upstream.job(8, 512, 1024, 5),
    {parallel = false, amp = p.dtype == "f16" and upstream.amp})
  t:equal(program:count{op = "softmax", dtype = p.dtype}, 2)
end)
