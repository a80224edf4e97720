"""Runs the slimgrad program that the command line names, in a folder of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = os.path.abspath(sys.argv.pop(1))
MODEL = Path(__file__).resolve().parent.parent / "lm" / "files" / "chat"
CHATS = MODEL / "chats.jsonl"
EXPECTED = json.loads((MODEL / "expected.json").read_text())
QUESTION = "What is the cat's name?"
RUN = ["--steps", "12", "--context", "48", "--lr", "0.01", "--lora-dropout", "0.1", "--samples", "0"]


class Harness(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.env = {**os.environ, "HF_HOME": str(self.folder / "home"), "HF_HUB_CACHE": "", "HF_TOKEN": "", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}

    def start(self, *arguments, launcher=(), **options):
        return subprocess.Popen([*launcher, PROGRAM, *map(str, arguments)], cwd=self.folder, env=self.env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)

    def run_program(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        out, self.errors = process.communicate()
        self.assertEqual(process.returncode, status, self.errors)
        return out

    def lines(self, *arguments, **options):
        return [json.loads(line) for line in self.run_program(*arguments, "--json", **options).splitlines()]

    def refused(self, said, *arguments, status=1, **options):
        self.assertEqual(self.run_program(*arguments, status=status, **options), "")
        self.assertIn(said, self.errors)

    def adapter(self, out):
        return (self.folder / out / "adapter_model.safetensors").read_bytes()
