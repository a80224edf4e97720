"""Runs the slimgrad program as its users do, on the tiny chat model.

usage: check_program.py PROGRAM [unittest's arguments]
"""

import json
import os
import random
import re
import resource
import shutil
import signal
import time
import unittest

from harness import CHATS, EXPECTED, MODEL, QUESTION, RUN, Harness
from mock_hub import COMMIT, MockHub


class Program(Harness):
    def test_data_evaluate_and_generate_agree_with_transformers(self):
        self.assertEqual(self.lines("data", MODEL, CHATS), EXPECTED["records"])
        self.assertIn("[[Her name is Mat.<|end|>]]", self.run_program("data", MODEL, CHATS))
        self.lines("data", MODEL, CHATS, "--context", 30)
        self.assertIn("chats.jsonl:2: the record has", self.errors)
        for type_, within in (("float", 1e-5), ("bfloat16", 0.03)):
            (result,) = self.lines("evaluate", MODEL, CHATS, "--type", type_)
            self.assertAlmostEqual(result["loss"], EXPECTED["losses"][0], delta=within)
        self.assertEqual(result["tokens"], sum(label >= 0 for record in EXPECTED["records"] for label in record["labels"]))
        (result,) = self.lines("generate", MODEL, "--prompt", QUESTION, "--tokens", 8, "--type", "float")
        self.assertEqual(result["ids"], EXPECTED["greedy"])
        self.assertGreater(result["tokens_per_second"], 0)

    def test_a_tuned_model_gives_its_answer_in_every_export(self):
        prompt = "<script>alert(1)</script>\x1b[2J"
        shutil.copytree(MODEL, self.folder / "base")
        for rank, optimizer in ((8, "adafactor"), (0, "adamw8bit")):
            out = self.folder / optimizer
            said = self.run_program("finetune", "base", CHATS, "--out", out, "--lora", rank, "--optimizer", optimizer, "--lr", 0.02, "--prompt", QUESTION, "--prompt", prompt, "--validation", CHATS)
            self.assertRegex(said, r"step 50/50  loss 0\.\d+  \d+ tokens/s  0:00:00 left  peak \d+ MiB\nvalidation loss 0\.")
            self.assertIn("After:  Her name is Mat.\n", said)
            page = (out / "report.html").read_text()
            self.assertIn("&lt;script&gt;", page)
            self.assertNotRegex(page + said, "<script>alert.*\x1b|https?:")
            self.assertNotIn("<script", page)
            self.assertEqual([path.name for path in out.rglob("*.safetensors")], ["adapter_model.safetensors" if rank else "model.safetensors"])
            self.assertEqual((out / "chat_template.jinja").read_text(), (MODEL / "chat_template.jinja").read_text())
        self.assertEqual(json.loads((self.folder / "adafactor/adapter_config.json").read_text())["base_model_name_or_path"], "base")
        self.run_program("export", "adafactor", "--out", "merged", "--memory", "128M")
        self.refused("a run with another model", "finetune", "merged", CHATS, "--out", "adafactor", "--optimizer", "adafactor", "--lr", 0.02)
        self.run_program("finetune", "adafactor", CHATS, "--out", "again", "--steps", 1)
        self.assertEqual(json.loads((self.folder / "again/adapter_config.json").read_text())["base_model_name_or_path"], "base")
        self.run_program("export", "adafactor", "--out", "tuned.gguf", "--quantize", "q8_0")
        for model in ("adafactor", "adamw8bit", "merged", "tuned.gguf"):
            self.assertEqual(self.run_program("generate", model, "--prompt", QUESTION, "--memory", "128M"), "Her name is Mat.\n")
            self.assertEqual(self.errors, "")
        self.assertEqual(self.lines("data", "tuned.gguf", CHATS), EXPECTED["records"])
        self.assertLess(self.lines("finetune", "tuned.gguf", CHATS, "--out", "more", "--epochs", 1)[0]["loss"], 1)
        self.refused("has a model already", "export", "adafactor", "--out", "tuned.gguf")
        self.refused("of another model", "export", "adafactor", "--out", "more")
        self.refused("has a model already", "finetune", "base", CHATS, "--out", "merged", "--lora", 0)

    def test_a_run_goes_on_bit_for_bit_after_a_signal_a_kill_or_a_full_disk(self):
        command = ["finetune", MODEL, CHATS, "--steps", 300, *RUN[2:]]
        losses = {line["step"]: line["loss"] for line in self.lines(*command, "--out", "whole")}
        command += ["--out", "broken", "--save-every", 1]
        dice, done, stopped = random.Random(0), 0, []
        for number in (signal.SIGINT, *[signal.SIGKILL] * 4):
            process = self.start(*command, "--json")
            first = process.stdout.readline()
            time.sleep(dice.random() * 0.004)
            process.send_signal(number)
            for line in (first + process.stdout.read()).splitlines():
                step = json.loads(line)
                self.assertGreater(step["step"], done)
                self.assertEqual(step["loss"], losses[step["step"]])
                done = step["step"]
            self.assertIn(process.wait(), (0, 130, -number))
            process.communicate()
            stopped += [process.returncode] if done < 300 else []
        self.assertEqual(stopped[:2], [130, -signal.SIGKILL])

        def fill_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

        self.refused("too large", *command, preexec_fn=fill_disk)
        self.run_program(*command[:-2])
        self.assertEqual(self.adapter("broken"), self.adapter("whole"))
        self.refused("another seed", *command, "--seed", 1)
        longer = [310 if each == 300 else each for each in command]
        self.refused("--resume", *longer)
        self.assertEqual([line["step"] for line in self.lines(*longer, "--resume")], list(range(301, 311)))
        self.assertNotEqual(self.lines("finetune", MODEL, CHATS, *RUN, "--out", "other", "--seed", 3)[0]["loss"], losses[1])

    def test_the_peak_stays_under_any_budget_and_the_numbers_stay_the_same(self):
        (self.folder / "long.txt").write_text("Her name is Mat. " * 3000)
        command = ["finetune", MODEL, "long.txt", "--batch", 32, "--context", 256, "--steps", 2, "--lora", 0, "--samples", 1]
        roomy = self.lines(*command, "--out", "roomy")
        self.refused("it would in", *command, "--out", "none", "--memory", "20M")
        least = int(re.search(r"it would in (\d+) MiB", self.errors)[1])
        for budget in (least, least + 8):
            steps = self.lines(*command, "--out", budget, "--memory", f"{budget}M")
            self.assertLess(float(re.search(r"The peak was (\d+) MiB", self.errors)[1]), budget)
            self.assertEqual([step["loss"] for step in steps], [step["loss"] for step in roomy])
            if budget == least:
                self.assertIn("recomputed", self.errors)

    def test_plan_reads_only_the_config(self):
        config = dict(model_type="llama", vocab_size=49152, hidden_size=2048, intermediate_size=8192, num_hidden_layers=24, num_attention_heads=32, tie_word_embeddings=True, dtype="bfloat16")
        (self.folder / "config.json").write_text(json.dumps(config))
        (plan,) = self.lines("plan", ".", "--context", 512, "--memory", "400M")
        self.assertNotEqual(plan["weights"], "resident")
        self.assertTrue(100 < plan["peak_mib"] <= 400)
        self.refused("neither model.safetensors", "generate", ".", "--prompt", "Hi")

    def test_bad_arguments_are_named(self):
        self.refused("such as 512M", "plan", MODEL, "--memory", "512")
        self.refused("the model's is 256", "plan", MODEL, "--context", 257)
        self.refused("needs --lora", "plan", MODEL, "--lora", 0, "--quantize", "q4_0")
        self.refused("--batch", "plan", MODEL, "--batch", 0, status=2)
        self.refused("'nothing.jsonl' is no file", "data", MODEL, "nothing.jsonl")
        self.refused("HF_HUB_OFFLINE", "plan", "someone/model")
        self.refused("are for new adapters", "plan", MODEL, CHATS, "--out", "x", "--lora", 0, "--lora-alpha", 4)
        self.refused("the program itself takes", "evaluate", MODEL, CHATS, "--memory", "5M")
        self.refused("validation data counts", "finetune", MODEL, MODEL / "chat_template.jinja", "--out", "x", "--context", 4, "--validation", CHATS)

    def test_a_download_is_checked_resumed_and_cached(self):
        hub = MockHub("someone/model", MODEL, "secret")
        self.addCleanup(hub.server_close)
        self.env.update(HF_ENDPOINT=hub.url, HF_HUB_OFFLINE="0", no_proxy="127.0.0.1")
        command = ["evaluate", "someone/model", CHATS]
        self.refused("set HF_TOKEN", *command)
        self.env["HF_TOKEN"] = "secret"
        self.refused("status 404", "plan", "someone/else")
        self.lines("plan", "someone/model")
        self.assertEqual(hub.ranges, [])
        hub.fault = "corrupt"
        self.refused("does not match its checksum", *command)
        hub.fault = "cut"
        self.refused("The same command goes on", *command)
        hub.fault = ""
        self.assertEqual(self.lines(*command), self.lines("evaluate", MODEL, CHATS))
        self.assertEqual(hub.ranges[-1], (MODEL / "model.safetensors").stat().st_size // 2)
        hub.shutdown()
        self.assertEqual((self.folder / "home/hub/models--someone--model/refs/main").read_text(), COMMIT)
        self.run_program("finetune", "someone/model", CHATS, *RUN, "--out", "tuned")
        self.assertEqual(json.loads((self.folder / "tuned/adapter_config.json").read_text())["base_model_name_or_path"], "someone/model")
        self.run_program("evaluate", "tuned", CHATS)

    @unittest.skipUnless("MPIEXEC" in os.environ, "it needs MPI")
    def test_ranks_give_the_losses_of_one_process(self):
        command = ["finetune", MODEL, CHATS, "--epochs", 2, "--batch", 2, "--context", 48, "--lr", 0.01, "--type", "float"]
        for clip in (0, 1):
            alone = self.lines(*command, "--clip", clip, "--out", f"alone{clip}")
            jointly = self.lines(*command, "--clip", clip, "--out", f"jointly{clip}", launcher=[os.environ["MPIEXEC"], "-n", "2"])
            self.assertEqual([step["tokens"] for step in jointly], [step["tokens"] for step in alone])
            for one, other in zip(alone, jointly):
                self.assertAlmostEqual(one["loss"], other["loss"], delta=1e-4)


if __name__ == "__main__":
    unittest.main()
