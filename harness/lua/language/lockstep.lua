-- What `require "lockstep"` gives a case. The order here is the order of the manual.
local api = require "api"

require "cases"
require "sources"
require "model"
require "ops"
require "custom"
require "options"
require "runs"
require "assertions"
require "scripts"
require "kernels"
require "nn"

return api.ls.public
