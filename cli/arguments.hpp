#pragma once

// The command line, through CLI11.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <optional>
#include <slimgrad/version.hpp>
#include <string>
#include <vector>

#include "memory.hpp"

namespace cli {

struct Arguments {
  std::string command, model, data, out, base, scratch, type, quantize, memory_text, validation;
  std::string device = "cpu", optimizer = "adamw";
  std::vector<std::string> fields, prompts;
  std::string prompt, system;
  bool json = false, raw = false;
  sg::Index context = 0, samples = 2, hold_out = 0;
  int threads = 0;
  std::size_t memory = 0;
  sg::lm::LoraOptions lora;
  bool has_rank = false, shapes_adapters = false;
  sg::lm::FinetuneOptions training;
  sg::lm::GenerateOptions generation;

  [[nodiscard]] std::optional<sg::Format> format() const {
    return quantize.empty() ? std::nullopt : std::optional(quantize == "q8_0" ? sg::Format::Q8_0 : sg::Format::Q4_0);
  }

  [[nodiscard]] sg::Index context_or(sg::Index model_context) const {
    if (context > model_context) fail<sg::ValueError>("--context is ", context, " but the model's is ", model_context);
    return context > 0 ? context : std::min(sg::lm::BatchOptions().context, model_context);
  }
};

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(1);
    app_.set_version_flag("--version", SLIMGRAD_VERSION_STRING);
    add_finetune("finetune",
                 "Trains a model on your data, within a memory budget. Ctrl-C saves, and the same command goes on.");
    CLI::App& plan =
        add_finetune("plan", "Says what a step of finetune will need, and why. It reads only config.json.");
    for (const char* name : {"DATA", "--out"}) plan.get_option(name)->required(false);
    add_data(*add_command("data", "Shows what will be learnt from each record."));
    add_data(*add_command("evaluate", "Gives the mean loss over the tokens that count."))
        .add_option("--batch", given_.training.batch, "Rows at a time")
        ->check(at_least(1))
        ->capture_default_str();
    add_generate();
    add_command("export", "Merges an adapter, and writes a transformers folder or a GGUF file.")
        ->add_option("--out", given_.out, "A folder, or a path that ends in .gguf")
        ->required();
  }

  /// Nothing if it has printed help or an error, and the program is to end with `status`.
  std::optional<Arguments> parse(int argc, char** argv, int& status) {
    try {
      if (argc == 1) throw CLI::CallForHelp();
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      status = app_.exit(error) == 0 ? 0 : 2;
      return std::nullopt;
    }
    const CLI::App& command = *app_.get_subcommands().at(0);
    const auto has = [&](const char* name) {
      return command.get_option_no_throw(name) != nullptr && command.count(name) > 0;
    };
    given_.command = command.get_name();
    given_.training.memory = given_.memory = parse_size(given_.memory_text);
    given_.training.optimizer = given_.optimizer == "adamw"       ? sg::lm::Optimizer::AdamW
                                : given_.optimizer == "adamw8bit" ? sg::lm::Optimizer::AdamW8bit
                                                                  : sg::lm::Optimizer::Adafactor;
    given_.has_rank = has("--lora");
    given_.shapes_adapters = has("--lora-alpha") || has("--lora-targets") || has("--lora-dropout");
    if (!has("--lora-alpha")) given_.lora.alpha = 2 * static_cast<double>(given_.lora.rank);
    return given_;
  }

 private:
  static CLI::Validator at_least(double least) {
    return {[least](const std::string& text) {
              return std::strtod(text.c_str(), nullptr) >= least
                         ? std::string()
                         : text_of(text, " is not a number of at least ", least);
            },
            ""};
  }

  CLI::App* add_command(const std::string& name, const std::string& summary) {
    CLI::App* command = app_.add_subcommand(name, summary);
    command
        ->add_option("MODEL", given_.model,
                     "A model's folder, an adapter's folder, a GGUF file, or a name on the Hugging Face hub")
        ->required();
    command->add_option("--base", given_.base, "An adapter's base model, if it has moved");
    command
        ->add_option("--type", given_.type,
                     "Of weights and activations. The default is bfloat16 for a model that is stored so.")
        ->transform(CLI::IsMember({"float", "bfloat16"}, CLI::ignore_case));
    command->add_option("--quantize", given_.quantize, "Stores frozen matrices in 8 or 4 bits")
        ->transform(CLI::IsMember({"q8_0", "q4_0"}, CLI::ignore_case));
    command->add_option(
        "--memory", given_.memory_text,
        "A budget for the whole process, or for a GPU's tensors, such as 512M or 2G. The default is what is free.");
    command
        ->add_option("--context", given_.context,
                     "The most tokens in a sequence. The default is 1024, or for generate the model's.")
        ->check(at_least(2));
    command->add_option("--device", given_.device, "cpu, cuda, or cuda:N")->capture_default_str();
    command->add_option("--threads", given_.threads, "The default is one for each core")->check(at_least(1));
    command->add_option("--scratch", given_.scratch, "A folder on a real disk for working files")
        ->check(CLI::ExistingDirectory);
    command->add_flag("--json", given_.json, "Standard output has only JSON");
    return command;
  }

  CLI::App& add_data(CLI::App& command) {
    command.add_option("DATA", given_.data, "A text, JSONL, JSON or CSV file, or a folder of them")->required();
    command.add_option("--fields", given_.fields, "The only fields or columns to read, such as question,answer")
        ->delimiter(',')
        ->allow_extra_args(false);
    return command;
  }

  void add_training(CLI::App& command) {
    sg::lm::FinetuneOptions& training = given_.training;
    command.option_defaults()->always_capture_default();
    command.add_option("--lora", given_.lora.rank, "The rank of the adapters, or 0 to train all the weights")
        ->check(at_least(0));
    command.add_option("--lora-dropout", given_.lora.dropout, "On the adapters' inputs")->check(CLI::Range(0.0, 1.0));
    command.add_option("--batch", training.batch, "Rows in a step. Short records share a row.")->check(at_least(1));
    command.add_option("--optimizer", given_.optimizer, "The rule")
        ->transform(CLI::IsMember({"adamw", "adamw8bit", "adafactor"}, CLI::ignore_case));
    command.add_option("--clip", training.clip, "The largest norm of the gradients, or 0 for any")->check(at_least(0));
    command.add_option("--weight-decay", training.weight_decay, "Of matrices")->check(at_least(0));
    command.add_option("--seed", training.seed, "For the adapters, the order of the data and dropout")
        ->check(at_least(0));
    command.option_defaults()->always_capture_default(false);
    command.add_option("--lora-alpha", given_.lora.alpha,
                       "The adapters count this over their rank. The default is twice the rank.");
    command
        .add_option("--lora-targets", given_.lora.targets,
                    "Layers, such as q_proj,v_proj. The default is every projection.")
        ->delimiter(',')
        ->allow_extra_args(false);
    command.add_option("--micro-batch", training.micro_batch, "Rows at a time, if not the whole batch")
        ->check(at_least(1));
    auto* steps = command.add_option("--steps", training.steps, "The length of the run")->check(at_least(1));
    command
        .add_option("--epochs", training.epochs,
                    "The same in passes over the data. The default is enough for 50 steps.")
        ->check(at_least(1))
        ->excludes(steps);
    command
        .add_option_function<double>(
            "--lr", [&](double lr) { training.lr = lr; },
            "The peak rate. The default is 5e-4 for adapters, and otherwise 5e-5.")
        ->check(at_least(0));
    command
        .add_option_function<sg::Index>(
            "--warmup", [&](sg::Index count) { training.warmup = count; },
            "In steps. The default is a tenth of them, and at most 100.")
        ->check(at_least(0));
  }

  CLI::App& add_finetune(const std::string& name, const std::string& summary) {
    CLI::App& command = add_data(*add_command(name, summary));
    command.add_option("--out", given_.out, "The folder for the result, its checkpoint and its report")->required();
    add_training(command);
    command.add_flag("--resume", given_.training.extend,
                     "Also goes on from a checkpoint whose run had another --steps or --epochs");
    command
        .add_option("--save-every", given_.training.save_every,
                    "Steps between checkpoints. The default is two minutes.")
        ->check(at_least(1));
    auto* file = command.add_option("--validation", given_.validation, "Data to measure the loss on");
    command.add_option("--hold-out", given_.hold_out, "Takes this many records from DATA for that")
        ->check(at_least(1))
        ->excludes(file);
    command.add_option("--validate-every", given_.training.validate_every, "In steps. The default is a tenth of them.")
        ->check(at_least(1));
    command.add_option("--prompt", given_.prompts, "A question to ask before and after. It may be repeated.")
        ->allow_extra_args(false);
    command.add_option("--samples", given_.samples, "Without --prompt, how many records to try before and after")
        ->check(at_least(0))
        ->capture_default_str();
    return command;
  }

  void add_generate() {
    CLI::App& command = *add_command("generate", "Answers a prompt.");
    sg::lm::GenerateOptions& generation = given_.generation;
    command.add_option("--prompt", given_.prompt, "The user's message")->required();
    auto* system = command.add_option("--system", given_.system, "A system message");
    command.add_flag("--raw", given_.raw, "Continues the prompt as it is, with no chat template")->excludes(system);
    command.option_defaults()->always_capture_default();
    command.add_option("--tokens", generation.tokens, "The most new tokens")->check(at_least(0));
    command.add_option("--temperature", generation.temperature, "0 takes the likeliest token")->check(at_least(0));
    command.add_option("--top-k", generation.top_k, "Draws from this many of the likeliest, or 0 for all")
        ->check(at_least(0));
    command.add_option("--top-p", generation.top_p, "Draws from the likeliest that reach this probability");
    command.add_option("--seed", generation.seed, "For the draws")->check(at_least(0));
  }

  CLI::App app_{"Fine-tunes and runs language models within a memory budget.", "slimgrad"};
  Arguments given_;
};

}  // namespace cli
