local ls = require "lockstep"

ls.fault{
  title = "Weight decay is worked out on the 16-bit copy, where it rounds away",
  source = "https://github.com/Nerogar/OneTrainer/issues/996",
  tags = {"optimizer", "amp"},
  rewrite = function(program)
    for _, adamw in ipairs(program:find{kind = "adamw"}) do
      local decay, lr = adamw.attrs.weight_decay, adamw.inputs[3]
      if adamw.attrs.multi_precision == 1 then
        adamw:set{weight_decay = 0}
        adamw:change_input(1, function(master)
          local copy = master:cast(program.half, "f32")
          return master + ((copy * (1 - lr * decay)):cast(program.half, "f32") - copy)
        end)
      end
    end
  end,
}
