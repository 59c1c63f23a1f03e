-- Catches a release of transformers, Accelerate or PyTorch in which a feature changes what a model
-- learns: a loss that is not divided over micro-batches or ranks, a recomputation with new dropout
-- masks, a checkpoint that loses the optimizer, the schedule or the place in the data.
local ls = require "lockstep"

local both = {"trainer", "accelerate"}

local function options(matrix)
  matrix.with = matrix.with or both
  return {tags = {"stack", "slow"}, timeout = 1800, matrix = matrix}
end

local function script(t, p, flags, ranks)
  local launcher = ranks
    and "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=" .. ranks
  local line = ("python %s with_%s.py --seed %d %s"):format(launcher or "", p.with,
    t.seed % (1 << 30), flags)
  local command = {needs = {"torch", "transformers", "accelerate"}}
  for word in line:gmatch("%S+") do command[#command + 1] = word end
  return t:script(command)
end

ls.case("the gradient does not depend on how the batch is split", options{}, function(t, p)
  t:equivalent(script(t, p, "--bf16"), script(t, p, "--bf16 --accumulate 4"))
end)

ls.case("two ranks equal one card", options{}, function(t, p)
  t:equivalent(script(t, p, ""), script(t, p, "--accumulate 2", 2))
end)

ls.case("a sharded model equals one card", options{with = {"accelerate"}}, function(t, p)
  t:equivalent(script(t, p, ""), script(t, p, "--shard", 2))
end)

ls.case("recompute changes nothing", options{style = {"hooks", "reentrant"}}, function(t, p)
  t:equivalent(script(t, p, "--bf16 --dropout 0.1"),
    script(t, p, "--bf16 --dropout 0.1 --recompute " .. p.style))
end)

ls.case("a resumed run equals the unbroken one", options{}, function(t, p)
  t:equivalent(script(t, p, "--dropout 0.1 --accumulate 2"),
    script(t, p, "--dropout 0.1 --accumulate 2 --restart-after 2"))
end)

ls.case("mixed precision and fused kernels only round", options{}, function(t, p)
  t:equivalent(script(t, p, ""), script(t, p, "--bf16 --attention sdpa --fused"))
end)

ls.case("compile only rounds", options{with = {"trainer"}}, function(t, p)
  t:equivalent(script(t, p, "--bf16"), script(t, p, "--bf16 --compile"))
end)

ls.case("every op of a run is right", options{with = {"trainer"}}, function(t, p)
  t:watch(script(t, p, "--bf16 --attention sdpa --fused"))
end)
