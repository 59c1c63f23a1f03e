-- Matmuls whose sums are exact in any order. Catches what hides inside the audit's bound: TF32
-- passed off as f32, a 16-bit accumulator or split-K, a truncated result, and a dropped term.
local ls = require "lockstep"

local options = {tags = {"kernels"}, matrix = {dtype = {"f64", "f32", "f16", "bf16"}}}

local function probe_all_transposes(t, shape)
  for transposes = 0, 3 do
    shape.transpose_a, shape.transpose_b = transposes & 1 > 0, transposes & 2 > 0
    t:probe(shape)
  end
end

ls.case("sums are exact around the edges of tiles", options, function(t, p)
  local lengths = {1, 2}
  for power = 2, 10 do
    for offset = -1, 1 do lengths[#lengths + 1] = (1 << power) + offset end
  end
  probe_all_transposes(t, {dtype = p.dtype, m = 17, n = 9, k = lengths})
end)

-- Libraries take other kernels, with tensor cores, when every length is a multiple of 8.
ls.case("sums are exact on aligned shapes", options, function(t, p)
  probe_all_transposes(t, {dtype = p.dtype, m = 128, n = 64, k = {8, 64, 264}})
end)

-- A small result with a long sum is what makes a library split k.
ls.case("long sums are exact", options, function(t, p)
  t:probe{dtype = p.dtype, m = 16, n = 8, k = {2048, 4097, 16384}, transpose_a = true}
  t:probe{dtype = p.dtype, m = 8, n = 8, k = {8191, 16384}, transpose_b = true}
  t:probe{dtype = p.dtype, m = 2, n = 3, k = 65537}
end)
