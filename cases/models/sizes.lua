-- The sizes of real models, and how a large case fits them to the device at hand.
local sizes = {}

sizes.names = {"gpt2", "llama3_8b", "llama3_70b"}
sizes.gpt2 = {hidden = 768, inner = 3072, heads = 12, vocabulary = 50257}
sizes.llama3_8b = {hidden = 4096, inner = 14336, heads = 32, vocabulary = 128256}
sizes.llama3_70b = {hidden = 8192, inner = 28672, heads = 64, vocabulary = 128256}

sizes.floats = {"bf16", "f16", "f32", "f64"}
sizes.bytes = {bf16 = 2, f16 = 2, f32 = 4, f64 = 8}

local function longest_of(lengths)
  local longest = 1
  for axis, length in ipairs(lengths) do
    if length > lengths[longest] then longest = axis end
  end
  return longest
end

--- Keeps the longest axis, and halves the longest of the others until `fits` holds or none of them
--- is above `least`. An odd length stays odd.
---@param lengths integer[]
---@param least integer
---@param fits fun(...: integer): boolean
---@return integer[]
function sizes.shrink(lengths, least, fits)
  local kept, shrunk = longest_of(lengths), {table.unpack(lengths)}
  while not fits(table.unpack(shrunk)) do
    local others = {table.unpack(shrunk)}
    others[kept] = 0
    local axis = longest_of(others)
    if others[axis] < 2 * least then break end
    shrunk[axis] = shrunk[axis] // 2 | shrunk[axis] % 2
  end
  return shrunk
end

--- Free bytes, rounded down to a power of two so that equal hosts choose equal shapes.
---@param bytes integer
---@return number
function sizes.steady(bytes)
  return 2 ^ math.floor(math.log(bytes, 2))
end

--- How many elements one tensor of a call may have, when the host audits all of them. On a GPU that
--- is `on_gpu`, if card and host have room for `copies` such tensors.
---@param t lockstep.Test
---@param dtype string
---@param copies number
---@param on_gpu number
---@return number
function sizes.most_elements(t, dtype, copies, on_gpu)
  local device = t:device()
  if not device.gpu then return 1 << 21 end
  local room = sizes.steady(math.min(device.memory, device.host_memory // 2))
  return math.min(on_gpu, room / (copies * sizes.bytes[dtype]))
end

--- The largest matmul like m by n by k that the device has the room and the speed for.
---@param t lockstep.Test
---@param dtype string
---@param lengths integer[] m, n and k
---@param on_cpu? number the most multiplications without a GPU
---@return integer m, integer n, integer k
function sizes.product(t, dtype, lengths, on_cpu)
  local device = t:device()
  local room = sizes.steady(device.memory) / sizes.bytes[dtype]
  local most = device.simulated and 2 ^ 26 or device.gpu and 2 ^ 46 or on_cpu or 2 ^ 31
  if dtype == "f64" then most = most / (device.gpu and 64 or 2) end -- most GPUs are slow at it
  return table.unpack(sizes.shrink(lengths, device.simulated and 8 or 128, function(m, n, k)
    return 1.0 * m * n * k <= most and m * k + k * n + 2 * m * n <= room
  end))
end

return sizes
