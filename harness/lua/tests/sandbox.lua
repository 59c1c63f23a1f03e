-- What a case file can and cannot reach.
local ls = require "lockstep"

ls.case("pass: no shell, files, native modules or debug library", function(t)
  for _, name in ipairs{"os", "io", "package", "debug", "dofile", "loadfile"} do
    t:check(_G[name] == nil and load("return " .. name)() == nil, name)
    t:raises("not found", function() require(name) end)
  end
  t:raises("not found", function() require "native" end)
  t:raises("a module's name", function() require "../language/text" end)
  t:check(string.dump == nil and ("").dump == nil)
  t:check(select(2, load("\27Lua", "binary", "b")):find("binary chunk"), "it is refused")
end)

ls.case("pass: pairs is in order", function(t)
  local keys, map = {}, {"x", "y", zeta = 1, alpha = 1, mid = 1, gone = 1, [-1] = 1, [true] = 1}
  for key in pairs(map) do
    keys[#keys + 1], map.gone = key, nil
  end
  t:equal(keys, {-1, 1, 2, "alpha", "mid", "zeta", true})
end)

ls.case("pass: math.random starts from the seed", function(t)
  local drawn = math.random(0)
  math.randomseed(7)
  t:equal({t.seed, drawn}, {7, math.random(0)})
end)

local visits = 0

ls.case("pass: no case sees what another did", {matrix = {turn = {1, 2}}}, function(t)
  visits = visits + 1
  t:equal(visits, 1)
end)

ls.case("mistake: stack overflow", function()
  local function deeper() return 1 + deeper() end -- here
  deeper()
end)

ls.case("mistake: at most 512 MiB", function() -- here
  return ("x"):rep(1 << 30)
end)

ls.case('mistake: did you mean "models.gpt"?', function()
  require "models.gtp" -- here
end)

ls.case("mistake: case files get no shell, files or clock", function()
  return os.time() -- here
end)
