#!/usr/bin/env python3
"""Runs finetune_gpt2 or finetune_llama on a tiny model, as a user would. Needs no packages and no download.

usage: check_example.py PROGRAM
"""

import array
import json
import os
import pathlib
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import unicodedata
import unittest

sys.dont_write_bytecode = True
PROGRAM = sys.argv.pop(1)
TINY = pathlib.Path(__file__).resolve().with_name(PROGRAM.rpartition("_")[2])
sys.path.insert(0, str(TINY.parents[2] / "examples"))
import prepare_text  # noqa: E402

EXPECTED = json.loads((TINY / "expected.json").read_text())


def tensors_in(path):
    """Each tensor's entry in a safetensors file, with its bytes."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return {name: entry | {"bytes": data[start:][slice(*entry["data_offsets"])]}
            for name, entry in json.loads(data[8:start]).items() if name != "__metadata__"}


def step_losses(printed):
    return [float(loss) for loss in re.findall(r"^step \S+ +loss (\S+)", printed, re.M)]


def validation_losses(printed):
    return [float(loss) for loss in re.findall(r"validation loss (\S+)", printed)]


class Example(unittest.TestCase):
    def setUp(self):
        self.folder = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        prepare_text.write_tokens(self.folder / "tokens", EXPECTED["tokens"], [1, 2], [b"<%d>" % i for i in range(37)])

    def command(self, out, options, ranks=0):
        usual = "--context 9 --batch 3 --steps 8 --lr 0.01 --warmup 2 --dropout 0 --sample 12"
        launcher = [os.environ["MPIEXEC"], "-n", str(ranks)] if ranks else []
        return [*launcher, PROGRAM, "--model", TINY, "--tokens", self.folder / "tokens", "--out", self.folder / out, *usual.split(), *options.split()]

    def printed(self, out, options="", status=0, ranks=0):
        result = subprocess.run(self.command(out, options, ranks), capture_output=True, text=True, timeout=100)
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stdout + result.stderr

    def assert_as_transformers(self, printed):
        for loss, theirs in zip(step_losses(printed) + validation_losses(printed)[-1:], EXPECTED["losses"] + [EXPECTED["validation"]], strict=True):
            self.assertAlmostEqual(loss, theirs, delta=1e-4)
        self.assertRegex(printed, r"\n<1><2>(<\d+>){12}\n")


class Training(Example):
    def test_losses_are_those_of_transformers(self):
        for out, options in enumerate(["", "--micro-batch 2", "--memory 33", "--recompute yes"]):
            self.assert_as_transformers(self.printed(str(out), options))

    def test_the_smaller_recipes_learn(self):
        printed = self.printed("narrow", "--type bfloat16 --optimizer adamw8bit --memory 33")
        self.assertAlmostEqual(validation_losses(printed)[-1], EXPECTED["validation"], delta=0.05)
        self.assertEqual({entry["dtype"] for entry in tensors_in(self.folder / "narrow/model.safetensors").values()}, {"BF16"})
        self.assertIn("--type differs", self.printed("narrow", "--optimizer adamw8bit --resume yes", status=1))
        losses = validation_losses(self.printed("factored", "--optimizer adafactor --clip 0 --steps 30"))
        self.assertLess(losses[-1], losses[0] - 0.2)

    def test_the_export_is_a_model(self):
        last = re.findall(r"validation loss \S+", self.printed("first"))[-1]
        self.assertIn(last, self.printed("second", f"--steps 0 --model {self.folder / 'first'}"))
        (self.folder / "first" / "checkpoint.safetensors").unlink()
        self.assertIn("has a model already", self.printed("first", status=1))

    def test_a_run_that_is_interrupted_and_resumed_has_the_same_bits(self):
        # Its output is more than a pipe holds, so it cannot finish before the signal.
        options = "--steps 1500 --dropout 0.1 --save-every 9999"
        self.printed("unbroken", options)
        with subprocess.Popen(self.command("broken", options), stdout=subprocess.PIPE, text=True) as run:
            next(line for line in run.stdout if line.startswith("step 3/"))
            run.send_signal(signal.SIGINT)
            self.assertIn("--resume yes", run.stdout.read())
        self.assertEqual(run.returncode, 130)
        self.assertIn("is there already", self.printed("broken", options, status=1))
        self.assertIn("--lr differs", self.printed("broken", options + " --resume yes --lr 1", status=1))
        self.assertIn("step 1500/", self.printed("broken", options + " --resume yes"))
        for name in ["model.safetensors", "checkpoint.safetensors"]:
            self.assertEqual((self.folder / "broken" / name).read_bytes(), (self.folder / "unbroken" / name).read_bytes())

    def test_what_cannot_work_is_explained(self):
        for options, cause in [("--memory 1", "does not fit in --memory 1"), ("--context 17", "at most the model's 16"),
                               (f"--out {TINY}", "the model's own folder"), ("--resume yes", "cannot be opened"),
                               ("--type half", "must be float or bfloat16"), ("--optimizer sgd", "adamw, adamw8bit or adafactor")]:
            self.assertIn(cause, self.printed("out", options, status=1))


@unittest.skipUnless("MPIEXEC" in os.environ, "it needs MPI")
class Ranks(Example):
    def test_losses_are_those_of_transformers(self):
        for ranks, options in [(2, ""), (2, "--micro-batch 1"), (3, "--memory 50")]:
            self.assert_as_transformers(self.printed(f"{ranks}{options}", options, ranks=ranks))
        self.assertIn("at least the number of ranks", self.printed("out", "--batch 1", status=1, ranks=2))

    def test_killing_a_rank_ends_the_job_and_other_counts_of_ranks_resume_it(self):
        options = "--steps 1500 --clip 0 --save-every 20 --lr 1e-4"
        unbroken = step_losses(self.printed("unbroken", options + " --save-every 9999"))
        with subprocess.Popen(self.command("2", options, 2), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
            next(line for line in run.stdout if line.startswith("step 25/"))
            children = [child for task in pathlib.Path(f"/proc/{run.pid}/task").iterdir() for child in (task / "children").read_text().split()]
            os.kill(int(children[-1]), signal.SIGKILL)
            self.assertNotIn("exported", run.communicate(timeout=60)[0])
        self.assertNotEqual(run.returncode, 0)
        shutil.copytree(self.folder / "2", self.folder / "0")
        for out, ranks in [("0", 0), ("2", 3)]:
            printed = self.printed(out, options + " --resume yes --save-every 9999", ranks=ranks)
            done = int(re.search(r"resumed after step (\d+)", printed)[1])
            self.assertGreaterEqual(done, 20)
            for loss, expected in zip(step_losses(printed), unbroken[done:], strict=True):
                self.assertAlmostEqual(loss, expected, delta=1e-3)


@unittest.skipUnless(TINY.name == "llama", "only the Llama example has these")
class Llama(Example):
    def test_gradients_are_those_of_transformers(self):
        self.printed("out", f"--steps 0 --gradients {self.folder / 'gradients'}")
        ours = tensors_in(self.folder / "gradients")
        for name, theirs in EXPECTED["gradients"].items():
            for a, b in zip(array.array("f", ours[f"slimgrad/gradient/{name}"]["bytes"]), theirs, strict=True):
                self.assertAlmostEqual(a, b, delta=1e-5)

    def test_an_adapter_has_the_names_of_peft_and_merges(self):
        losses = validation_losses(self.printed("adapter", "--lora 2 --steps 30"))
        self.assertLess(losses[-1], losses[0] - 0.2)
        saved = tensors_in(self.folder / "adapter/adapter_model.safetensors")
        self.assertEqual({name: entry["shape"] for name, entry in saved.items()}, EXPECTED["adapter"])
        self.assertIn("--lora-alpha differs", self.printed("adapter", "--lora 2 --steps 30 --resume yes --lora-alpha 1", status=1))
        self.printed("merged", "--lora 2 --steps 30 --merge yes")
        merged = validation_losses(self.printed("again", f"--steps 0 --model {self.folder / 'merged'}"))
        self.assertAlmostEqual(merged[0], losses[-1], delta=1e-4)

    @unittest.skipIf(pathlib.Path(PROGRAM).parent.name.startswith("released_"), "the released program lacks these options")
    def test_the_weights_may_stay_on_a_disk(self):
        losses = validation_losses(self.printed("resident", "--lora 2 --steps 5"))
        (self.folder / "disk").mkdir()
        for name, option in [("lazy", "--base lazy"), ("offloaded", f"--offload {self.folder / 'disk'}")]:
            self.assertAlmostEqual(validation_losses(self.printed(name, f"--lora 2 --steps 5 {option}"))[-1], losses[-1], delta=1e-4)
        self.assertIn("needs --lora", self.printed("whole", "--base q4_0", status=1))

    def test_a_configuration_that_it_cannot_follow_is_refused(self):
        config = json.loads((TINY / "config.json").read_text())
        for change, cause in [({"rope_scaling": {"rope_type": "llama3"}}, 'rope_type "llama3"'), ({"hidden_size": "8"}, "hidden_size"),
                              ({"model_type": "gpt2"}, 'needs "llama"'), ({"num_attention_heads": 0}, "at least 1")]:
            (self.folder / "config.json").write_text(json.dumps(config | change))
            self.assertIn(cause, self.printed("out", f"--model {self.folder}", status=1))


class Text(unittest.TestCase):
    TEXT = "Café naïve 重み\n\nsecond line\n"

    def test_text_as_people_save_it_is_the_same_text(self):
        for text in [self.TEXT, self.TEXT.replace("\n", "\r\n"), self.TEXT.replace("\n", "\r"), unicodedata.normalize("NFD", self.TEXT)]:
            self.assertEqual(prepare_text.decode(text.encode()), self.TEXT)
            for encoding in ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]:
                self.assertEqual(prepare_text.decode(("\ufeff" + text).encode(encoding)), self.TEXT)

    def test_an_encoding_is_never_guessed(self):
        for encoding, cause in [("cp1252", "line 2 is not UTF-8"), ("utf-16-le", "UTF-16 without a byte order mark")]:
            self.assertRaisesRegex(ValueError, cause, prepare_text.decode, "A\ncafé".encode(encoding))
            self.assertEqual(prepare_text.decode("A\ncafé".encode(encoding), encoding), "A\ncafé")


if __name__ == "__main__":
    unittest.main()
