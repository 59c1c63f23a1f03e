-- Each needs more than a card of 8 MiB has.
local ls = require "lockstep"

ls.case("a product", function(t)
  t:product{dtype = "f32", m = 4096, n = 4096, k = 8}
end)

ls.case("a call", function(t)
  t:kernel_at("exp", "f32", {8192, 8192})
end)
