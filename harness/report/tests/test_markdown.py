"""summary.md, as read by cmark-gfm, the parser that GitHub uses."""

import shutil
import subprocess
import sys
import unittest
from xml.etree import ElementTree

from samples import HOSTILE, SKIPPED, Json, ReportTest, case, hostile_record, record

EXTENSIONS = ["table", "strikethrough", "autolink", "tasklist"]


class Markdown(ReportTest):
    def parse(self, content: Json) -> list[tuple[str, str]]:
        """Each node's kind and text, in order."""
        flags = [word for name in EXTENSIONS for word in ("--extension", name)]
        path = self.render(content) / "summary.md"
        tree = subprocess.check_output(["cmark-gfm", "--to", "xml", *flags, path])
        nodes = ElementTree.fromstring(tree).iter()
        return [(node.tag.split("}")[1], node.text or "") for node in nodes]

    def test_foreign_text_never_changes_the_structure(self) -> None:
        def outline(nodes: list[tuple[str, str]]) -> list[tuple[str, str]]:
            return [(kind, "" if kind.startswith("code") else text) for kind, text in nodes]

        plain = outline(self.parse(hostile_record("plain")))
        edges = [
            "`",
            "`" * 2000 + "<b>",
            " ",
            "x" * 5000,
            "a\n\n# b\n```\n<b>\n\t- c",
            "模" * 2000,
        ]
        for text in [*HOSTILE, *edges]:
            with self.subTest(text[:80]):
                self.assertEqual(outline(self.parse(hostile_record(text))), plain)

    def test_foreign_text_stays_code_in_a_diff(self) -> None:
        old = self.save(record(case("a")))
        for text, shown in HOSTILE.items():
            new = self.save(hostile_record(text))
            comment = self.lockstep("diff", "--markdown", old, new, status=1)
            tree = subprocess.check_output(["cmark-gfm", "--to", "xml"], input=comment.encode())
            nodes = [
                (node.tag.split("}")[1], node.text or "")
                for node in ElementTree.fromstring(tree).iter()
            ]
            self.assertIn(("code", shown), nodes)
            self.assertEqual({kind for kind, words in nodes if shown in words}, {"code"})

    def test_names_and_rerun_commands_read_as_written(self) -> None:
        for text, shown in HOSTILE.items():
            nodes = self.parse(hostile_record(text))
            self.assertIn(("code", f"amp/a.lua::{shown}"), nodes)
            self.assertIn(f"rerun    {shown}\n", dict(nodes)["code_block"])


if __name__ == "__main__":
    if not shutil.which("cmark-gfm"):
        print("skipped: cmark-gfm is not installed")
        sys.exit(SKIPPED)
    unittest.main()
