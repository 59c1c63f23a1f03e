-- ls.custom: an op whose gradient is written in Lua. A call is laid into the graph as its forward
-- ops, custom_result, and then, in the backward phase, custom_upstream, the backward function's ops
-- and one custom_gradient for each input that gets a gradient.
local api = require "api"
local graph = require "graph"
local native = require "native"
local outcome = require "outcome"
local schema = require "schema"
local text = require "text"

local Tensor = graph.Tensor

local function emit_gradients(g, backward, inputs, gradients)
  local site = {source = native.defined_at(backward)}
  local needed = 0
  for index = 1, inputs.n do
    local input = inputs[index]
    if Tensor.fits(input) and Tensor.check(input).dtype ~= "i64" then needed = index end
  end
  if gradients.n < needed or gradients.n > inputs.n then
    outcome.mistake_at(site.source, "backward must return a gradient (or nil) for each input: "
      .. "there are %d, and it returned %d", inputs.n, gradients.n)
  end
  for index = 1, gradients.n do
    local gradient, input = gradients[index], inputs[index]
    if gradient then
      if not Tensor.fits(gradient) or not Tensor.fits(input)
        or text.shape(gradient:shape()) ~= text.shape(input:shape()) then
        outcome.mistake_at(site.source, "backward returned %s as the gradient of input %d, "
          .. "which is %s; they must be tensors of one shape",
          text.show(gradient), index, text.show(input))
      end
      graph.emit(g, "custom_gradient", {Tensor.check(gradient), Tensor.check(input)})
    end
  end
end

local function call(functions, ...)
  local results = table.pack(functions.forward(...))
  if not Tensor.fits(results[1]) then
    outcome.mistake_at(native.defined_at(functions.forward),
      "forward must return a tensor first, not %s", text.show(results[1]))
  end
  local y = Tensor.check(results[1])
  local g = y.graph
  if g.backward then return results[1] end -- a gradient is not differentiated again

  g.customs = g.customs + 1
  y = graph.emit(g, "custom_result", {y}, nil, {custom = g.customs})
  g.backward = g.customs
  local _ <close> = setmetatable({}, {__close = function() g.backward = nil end})
  local dy = Tensor.wrap(graph.apply("custom_upstream", {y}))
  local gradients = table.pack(functions.backward(dy, table.unpack(results, 2, results.n)))
  emit_gradients(g, functions.backward, table.pack(...), gradients)
  return Tensor.wrap(y)
end

api.ls.define{"custom", "Returns a function with a gradient of your own. AMP covers both parts.",
  takes = {{"functions", schema.record("Custom", {
    {"forward", schema.callable, "Takes the inputs. Returns the output, then tensors to save.",
      required = true},
    {"backward", schema.callable,
      "Takes `dy` and the saved tensors. Returns a gradient, or nil, for each input.",
      required = true},
  })}},
  returns = schema.callable,
  run = function(functions)
    return native.entry(function(...) return call(functions, ...) end)
  end}
