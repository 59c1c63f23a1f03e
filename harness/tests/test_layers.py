"""tools/layers, on a tiny project with one violation planted at a time."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

TOOL = Path(__file__).resolve().parents[2] / "tools/layers"

SOUND = {
    "meson.build": "subdir('reference')\nsubdir('harness')\n",
    "reference/meson.build": "subdir('graph')\nsubdir('run')\n",
    "reference/graph/graph.h": "",
    "reference/run/run.h": '#include "reference/graph/graph.h"\n',
    "reference/graph/tests/test.c": '#include "reference/run/run.h"\n',
    "harness/meson.build": "foreach folder : ['low',\n 'high']\n  subdir(folder)\nendforeach\n",
    "harness/low/a.c": "void a(void) {}\n",
    "harness/low/b.c": "void a(void); void b(void) { a(); }\n",
    "harness/high/c.h": '#include "reference/run/run.h"\n',
    "harness/high/c.c": "void c(void) {}\n",
}

PLANTED = [
    ("reference/graph/graph.h", '#include "reference/run/run.h"', "run comes after"),
    ("reference/graph/graph.h", '#include "../run/run.h"', "run comes after"),
    ("reference/run/run.h", '#include "harness/high/c.h"', "high comes after reference/run"),
    ("harness/low/a.h", '#include "harness/high/c.h"', "high comes after harness/low"),
    ("harness/new/d.h", '#include "harness/high/c.h"', "no meson.build enters harness/new"),
    ("harness/low/a.c", "void c(void); void a(void) { c(); }", "uses c of harness/high/c.c"),
    ("harness/low/a.c", "void b(void); void a(void) { b(); }", "a circle: harness/low/"),
]


def layers(files: dict[str, str]) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        source, build = Path(folder), Path(folder, "build")
        (build / "harness").mkdir(parents=True)
        units = []
        for name, text in files.items():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_text(text)
            if name.startswith("harness/") and name.endswith(".c"):
                output = f"harness/libharness_{Path(name).stem}.o"
                subprocess.run(["cc", "-c", source / name, "-o", build / output], check=True)
                units.append({"file": f"../{name}", "output": output})
        (build / "compile_commands.json").write_text(json.dumps(units))
        command = [sys.executable, str(TOOL), str(build), "--source", folder]
        return subprocess.run(command, capture_output=True, text=True, check=False)


class Layers(unittest.TestCase):
    def test_a_sound_project_passes(self) -> None:
        result = layers(SOUND)
        self.assertEqual((result.returncode, result.stdout, result.stderr), (0, "", ""))

    def test_each_violation_is_named(self) -> None:
        for name, text, complaint in PLANTED:
            with self.subTest(text):
                result = layers(SOUND | {name: text})
                self.assertEqual(result.returncode, 1)
                self.assertIn(complaint, result.stdout)

    def test_a_build_without_objects_is_no_pass(self) -> None:
        headers = {name: text for name, text in SOUND.items() if not name.endswith(".c")}
        self.assertEqual(layers(headers).returncode, 2)


if __name__ == "__main__":
    unittest.main()
