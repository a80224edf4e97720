"""Runs the slimgrad program with --device cuda, against transformers' numbers and against the CPU.

usage: check_gpu.py PROGRAM [unittest's arguments]
"""

import re
import unittest

from harness import CHATS, EXPECTED, MODEL, QUESTION, RUN, Harness

GPU = ["--device", "cuda"]


class Gpu(Harness):
    def losses(self, *arguments):
        return [step["loss"] for step in self.lines("finetune", MODEL, *arguments)]

    def test_evaluate_and_generate_agree_with_transformers(self):
        for type_, within in (("float", 1e-5), ("bfloat16", 0.03)):
            (result,) = self.lines("evaluate", MODEL, CHATS, "--type", type_, *GPU)
            self.assertAlmostEqual(result["loss"], EXPECTED["losses"][0], delta=within)
        (result,) = self.lines("generate", MODEL, "--prompt", QUESTION, "--tokens", 8, "--type", "float", *GPU)
        self.assertEqual(result["ids"], EXPECTED["greedy"])

    def test_each_recipe_has_the_losses_of_the_cpu(self):
        recipes = ["--lora 8", "--quantize q4_0", "--batch 2 --micro-batch 1 --optimizer adafactor"]
        for number, recipe in enumerate(recipes):
            with self.subTest(recipe):
                command = [CHATS, *RUN, "--type", "float", *recipe.split()]
                expected, actual = self.losses(*command, "--out", f"cpu{number}"), self.losses(*command, "--out", f"gpu{number}", *GPU)
                self.assertEqual(len(actual), 12)
                self.assertLess(max(abs(a - b) for a, b in zip(expected, actual)), 2e-3, (expected, actual))

    def test_a_model_that_was_tuned_there_gives_its_answer_on_both_devices(self):
        for rank, optimizer in ((8, "adamw"), (0, "adamw8bit")):
            said = self.run_program("finetune", MODEL, CHATS, "--out", optimizer, "--lora", rank, "--optimizer", optimizer, "--lr", 0.02, "--prompt", QUESTION, *GPU)
            self.assertIn("After:  Her name is Mat.\n", said)
            self.assertEqual(self.run_program("generate", optimizer, "--prompt", QUESTION), "Her name is Mat.\n")

    def test_the_smallest_budget_holds_and_gives_the_same_numbers(self):
        (self.folder / "long.txt").write_text("Her name is Mat. " * 3000)
        command = ["long.txt", "--batch", 32, "--context", 256, "--steps", 3, "--lora", 0, "--samples", 0, *GPU]
        roomy = self.losses(*command, "--out", "roomy")
        self.refused("it would in", "finetune", MODEL, *command, "--out", "none", "--memory", "1M")
        least = int(re.search(r"it would in (\d+) MiB", self.errors)[1])
        steps = self.lines("finetune", MODEL, *command, "--out", "least", "--memory", f"{least}M")
        self.assertEqual([step["loss"] for step in steps], roomy)
        self.assertLessEqual(max(step["peak_mib"] for step in steps), least)


if __name__ == "__main__":
    unittest.main()
