"""lockstep's casts to FP8 give what PyTorch's give, for every bf16 and f16 number."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

import lockstep
import pytest
import torch
from safetensors.torch import save_file

HALVES = {"bf16": torch.bfloat16, "f16": torch.float16}
FP8 = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}

# The values are compared as text, which tells -0 from +0.
CASE = """
local ls = require "lockstep"

local function spelled(run)
  local words = run:values("out")
  for i, x in ipairs(words) do words[i] = x ~= x and "nan" or ("%a"):format(x) end
  return words
end

ls.case("casts", {allow = {"nonfinite"}, matrix = {from = {"bf16", "f16"}, to = {"e4m3", "e5m2"}}},
  function(t, p)
    local function cast_of(key, dtype)
      return t:eval(function(m)
        local x = m:input("x", {1 << 16}, ls.file("numbers.safetensors", key), {dtype = dtype})
        return ls.cast(x, p.to)
      end)
    end
    t:equal(spelled(cast_of(p.from, p.from)), spelled(cast_of(p.from .. " to " .. p.to, p.to)))
  end)
"""


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_every_16_bit_number(backend: str, tmp_path: Path) -> None:
    codes = torch.arange(-(2**15), 2**15).to(torch.int16)
    tensors = {name: codes.clone().view(dtype) for name, dtype in HALVES.items()}
    for half in HALVES:
        tensors |= {f"{half} to {name}": tensors[half].to(dtype) for name, dtype in FP8.items()}
    save_file(tensors, tmp_path / "numbers.safetensors")
    (tmp_path / "casts.lua").write_text(CASE)
    command = [os.fspath(lockstep.program()), "run", "casts.lua", "--backend", backend]
    command += ["--strict", "--skip-judges", "envelope,twin", "--out", "report"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ran.returncode == 0 and "4 passed" in ran.stdout, ran.stdout[-2000:] + ran.stderr
