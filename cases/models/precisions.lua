-- The precisions that every backend can train in: f32, and O1 with the default lists.
--   matrix = {precision = precisions.names}, then amp = precisions.amp[p.precision]
return {
  names = {"f32", "f16", "bf16"},
  amp = {
    f32 = false,
    f16 = {level = "O1", dtype = "f16", loss_scale = 1024},
    bf16 = {level = "O1", dtype = "bf16"},
  },
}
