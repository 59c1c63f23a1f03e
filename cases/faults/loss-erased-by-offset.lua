local ls = require "lockstep"

ls.fault{
  title = "Cross entropy subtracts the label's logit from a rounded log-sum-exp",
  source = "https://github.com/ml-explore/mlx/pull/4188",
  tags = {"kernels"},
  ops = {cross_entropy = function(call)
    local logits, labels, given = table.unpack(call.inputs)
    local lse = given or logits:apply("logsumexp")
    call:give(1, logits:apply("cross_entropy", {labels, lse}, call.attrs))
  end},
}
