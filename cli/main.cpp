// The slimgrad program.

#include <concepts>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <optional>
#include <type_traits>

#include "hub.hpp"
#include "inspect.hpp"
#include "train.hpp"

// The build defines this if it has MPI or, under nvcc, MPI and NCCL.
#ifdef SLIMGRAD_CLI_RANKS
#include <slimgrad/mpi.hpp>
#ifdef SLIMGRAD_CUDA
#include <slimgrad/nccl.hpp>
#endif
#endif

namespace cli {
namespace {

/// False if it was interrupted. A process that mpirun or a scheduler did not start leaves MPI alone.
template <sg::Real T, sg::Device D>
bool finetune(const Arguments& given, const lm_detail::Source& source) {
  std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C also ends a `tee` that the output goes to.
  if (std::getenv("PMIX_RANK") == nullptr && std::getenv("PMI_RANK") == nullptr)
    return Finetuning<T, D>(given, source).run(lm_detail::Alone());
  setenv("SLIMGRAD_TIMEOUT", "1800", 0);
#if defined(SLIMGRAD_CLI_RANKS) && defined(SLIMGRAD_CUDA)
  const std::conditional_t<std::same_as<D, sg::Cuda>, sg::NcclCommunicator, sg::MpiCommunicator> world;
  return Finetuning<T, D>(given, source).run(world);
#elif defined(SLIMGRAD_CLI_RANKS)
  const sg::MpiCommunicator world;
  return Finetuning<T, D>(given, source).run(world);
#else
  fail<sg::ValueError>("this program was built without MPI; install its headers (libopenmpi-dev), and build again");
#endif
}

template <sg::Real T, sg::Device D>
int run_as(const Arguments& given, const lm_detail::Source& source) {
  if (given.command == "finetune") return finetune<T, D>(given, source) ? 0 : 130;
  if (given.command == "plan") plan<T, D>(given, source);
  if (given.command == "evaluate") evaluate<T, D>(given);
  if (given.command == "generate") generate<T, D>(given);
  if (given.command == "export") export_model<T, D>(given);
  if (given.command == "data") show_data(given, source);
  if (!std::cout.flush()) fail<sg::FileError>("the output cannot be written");
  return 0;
}

template <sg::Device D>
int run_on(const Arguments& given) {
  fetch(given.model, given.base,
        given.command == "plan"   ? Need::Config
        : given.command == "data" ? Need::Tokenizer
                                  : Need::Weights);
  const lm_detail::Source source(given.model, given.base);
  const bool is_bfloat16 = given.type.empty() ? source.is_bfloat16() : given.type == "bfloat16";
  return is_bfloat16 ? run_as<sg::bfloat16, D>(given, source) : run_as<float, D>(given, source);
}

int run(const Arguments& given) {
  for (const std::string& path : {given.data, given.validation}) {
    if (!path.empty() && !lm_detail::exists_at(path)) fail<sg::FileError>("'", path, "' is no file or folder");
  }
  if (given.threads > 0) sg::set_threads(given.threads);
  if (given.device == "cpu") return run_on<sg::Cpu>(given);
  const bool is_numbered =
      given.device.size() == 6 && given.device.starts_with("cuda:") && given.device[5] >= '0' && given.device[5] <= '9';
  if (given.device != "cuda" && !is_numbered)
    fail<sg::ValueError>("--device is '", given.device, "' but must be cpu, cuda, or cuda:0 to cuda:9");
#ifdef SLIMGRAD_CUDA
  if (is_numbered) sg::set_gpu(given.device[5] - '0');
  return run_on<sg::Cuda>(given);
#else
  fail<sg::ValueError>("this program was built without nvcc; for --device cuda, build with the cuda preset");
#endif
}

}  // namespace
}  // namespace cli

int main(int argc, char** argv) try {
  int status = 0;
  const std::optional<cli::Arguments> given = cli::CommandLine().parse(argc, argv, status);
  if (!given) return status;
  status = cli::run(*given);
  if (given->memory > 0 && given->device == "cpu" &&
      cli::peak_mebibytes<slimgrad::Cpu>() > cli::mebibytes(given->memory))
    cli::note("warning: the peak was " + cli::fixed(cli::peak_mebibytes<slimgrad::Cpu>(), 0) +
              " MiB, which is over --memory. A budget cannot limit the reading of the tokenizer.");
  return status;
} catch (const slimgrad::NonFiniteError& error) {
  const std::string said = error.what();
  cli::note("error: " + said.substr(0, said.find(';')) + ". If this is training, try a lower --lr, in another --out.");
  return 1;
} catch (const std::exception& error) {
  cli::note(std::string("error: ") + error.what());
  return 1;
}
