"""Runs the worked example of docs/analytics.md as it is written."""

import os
import pathlib
import re
import subprocess
import sys

from common import PATIENCE_S
from support import Case

MANUAL = pathlib.Path(__file__).parents[3] / "docs/analytics.md"


class Example(Case):
    def test_from_produce_to_an_answer(self):
        section = MANUAL.read_text().split("## From produce to SQL")[1].split("\n## ")[0]
        blocks = re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL)
        self.assertEqual([language for language, _ in blocks], ["sh", "python", "text"])
        (_, commands), (_, script), (_, answer) = blocks
        (self.directory / "geminga").symlink_to(os.environ["GEMINGA"])
        path = f"{self.directory}:{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "GEMINGA_URL": os.environ["NATIVE_URL"]}
        options = {"cwd": self.directory, "env": environment, "check": True, "timeout": PATIENCE_S}
        subprocess.run(["bash", "-ec", commands], **options)
        printed = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, **options).stdout
        self.assertEqual(printed.decode(), answer)
