"""results/report.schema.json, as read by an independent validator."""

import copy
import importlib
import importlib.util
import json
import random
import sys
import unittest
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from samples import GPU, SKIPPED, SOURCE, Json, ReportTest, case, every_status, record

SCHEMA = json.loads((SOURCE / "results/report.schema.json").read_bytes())

# What schema.c implements, and what only annotates.
KEYWORDS = {
    "$ref",
    "type",
    "enum",
    "minimum",
    "pattern",
    "items",
    "required",
    "properties",
}
KEYWORDS |= {"additionalProperties", "$schema", "$defs", "title", "description"}


def validator() -> Any:
    kind = importlib.import_module("jsonschema").Draft202012Validator
    kind.check_schema(SCHEMA)
    return kind(SCHEMA)


def rules(schema: Json) -> Iterator[Json]:
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for rule in inner + [schema[key] for key in ("items", "additionalProperties") if key in schema]:
        yield from rules(rule)


def slots(value: Any) -> Iterator[tuple[Any, Any]]:
    """Every (container, key) below a value."""
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


class Schema(ReportTest):
    def test_it_uses_only_what_the_reader_implements(self) -> None:
        for rule in rules(SCHEMA):
            self.assertLessEqual(set(rule), KEYWORDS)
            self.assertIn(rule.get("pattern"), (None, "^(nan|inf|-inf)$"))
            if "$ref" in rule:
                self.assertLessEqual(set(rule), {"$ref", "description"})
                self.assertNotIn("$ref", SCHEMA["$defs"][rule["$ref"].removeprefix("#/$defs/")])

    def test_every_key_is_described(self) -> None:
        for rule in rules(SCHEMA):
            for key, own in rule.get("properties", {}).items():
                shared = SCHEMA["$defs"].get(own.get("$ref", "").removeprefix("#/$defs/"), {})
                self.assertIn("description", own | shared, key)

    def test_a_real_report_fits(self) -> None:
        cases = SOURCE / "harness/report/tests/outcomes.lua"
        (self.folder / "broken.lua").write_text("not Lua")
        self.lockstep("run", cases, "broken.lua", "--backend", "cpu", "--out", "out", status=2)
        text = (self.folder / "out/report.json").read_bytes()
        real = json.loads(text, parse_constant=self.fail)
        validator().validate(real)
        self.assertEqual([real["summary"][key] for key in ("pass", "fail", "error")], [1, 3, 1])
        failures = [result["failure"] for result in real["cases"] if result["status"] == "fail"]
        self.assertIn("map", failures[0])
        self.assertEqual(failures[1]["got"], "nan")
        self.assertIn("<script>]]>\\xff", failures[2]["message"])
        ElementTree.parse(self.folder / "out/junit.xml")
        self.lockstep("diff", "out", "out", "--same-bits")

    def test_a_merged_report_fits(self) -> None:
        one_shard = record(case("a"), backend=GPU, shard={"index": 1, "count": 2})
        validator().validate(self.merge(record(*every_status()), one_shard, status=1))

    def test_the_reader_and_the_validator_agree_on_damaged_records(self) -> None:
        chance, judge, refused = random.Random(1), validator(), 0
        sound = record(case("a", "fail"), faults=[{"id": "f", "caught_by": [], "located": False}])
        del sound["cases"][0]["failure"]["map"]  # its size is checked beyond the schema
        for _ in range(120):
            damaged = copy.deepcopy(sound)
            container, key = chance.choice(list(slots(damaged)))
            container[key] = chance.choice([None, True, -1, 7, 0.5, "inf", "x", [], [None], {}])
            if chance.random() < 0.2:
                del container[key]
            valid = judge.is_valid(damaged)
            refused += not valid
            with self.subTest(key=key, container=container):
                self.lockstep("report", self.save(damaged), status=0 if valid else 2)
        self.assertTrue(20 < refused < 100, refused)


if __name__ == "__main__":
    if not importlib.util.find_spec("jsonschema"):
        print("skipped: python3-jsonschema is not installed")
        sys.exit(SKIPPED)
    unittest.main()
