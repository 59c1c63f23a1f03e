-- Whole steps of one real-sized block, split across ranks. Catches what only shows when large
-- kernels, collectives and the optimizer follow each other and share the device's memory.
local ls = require "lockstep"
local gpt = require "models.gpt"
local llama = require "models.llama"
local sizes = require "models.sizes"

local GIB = 1 << 30

-- The judges work the whole step out again on the host, so the host needs room as well.
local function block(t, name)
  local device, model = t:device(), sizes[name]
  local roomy = device.gpu and device.host_memory > 96 * GIB and device.memory > 24 * GIB
  local config = {
    layers = 1, batch = 2, vocabulary = 512, width = model.hidden, heads = model.heads,
    length = device.simulated and 4 or device.gpu and 256 or 32,
  }
  if name == "gpt2" then return gpt(config) end
  config.inner = model.inner
  if not roomy then config.width, config.heads = 128, 2 end
  return llama(config)
end

ls.case("a block's step matches one card", {
  tags = {"large", "parallel", "amp"}, matrix = {model = {"gpt2", "llama3_8b"}},
}, function(t, p)
  local job = {
    model = block(t, p.model), steps = 1, optimizer = ls.adamw{lr = 1e-4},
    amp = {level = "O1", dtype = "bf16"},
  }
  local single = t:train(job)
  t:equivalent(t:train(job, {parallel = {dp = 2}}), single)
  t:equivalent(t:train(job, {parallel = {tp = 2}}), single)
end)
