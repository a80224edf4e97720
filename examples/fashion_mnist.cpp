// Classifies Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) with a 784-512-10 network, or a convolutional one.

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <numeric>
#include <random>
#include <slimgrad/io.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/command_line.hpp"
#include "support/convnet.hpp"
#include "support/device_option.hpp"
#include "support/idx.hpp"
#include "support/measure.hpp"

namespace sg = slimgrad;
using examples::Batch;
using examples::Images;

namespace {

template <sg::Real T, sg::Device D>
struct Classifier {
  sg::nn::Linear<T, D> hidden{Images::pixels, 512};
  sg::nn::BatchNorm<T, D> norm{512};
  sg::nn::Linear<T, D> head{512, Images::classes};

  sg::Tensor<T, D> operator()(const sg::Tensor<T, D>& x) const { return head(sg::swish(norm(hidden(x)))); }

  void fields(auto&& visit) {
    visit("hidden", hidden);
    visit("norm", norm);
    visit("head", head);
  }
};

std::vector<sg::Index> positions(sg::Index count) {
  std::vector<sg::Index> all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

/// Reading a Tensor saves nothing for backward, so there is no inference mode to switch on.
template <sg::Real T, sg::Device D, sg::Module Model>
double accuracy(Model& model, const Images& data) {
  sg::set_training(model, false);
  const std::vector<sg::Index> order = positions(data.count());
  sg::Index right = 0;
  for (sg::Index first = 0; first < data.count(); first += 500) {
    const Batch<T, D> batch(data, std::span(order).subspan(first, std::min<sg::Index>(500, data.count() - first)));
    right += sg::sum(sg::argmax(model(batch.images), 1) == batch.labels).item();
  }
  sg::set_training(model, true);
  return 100.0 * static_cast<double>(right) / static_cast<double>(data.count());
}

/// What suits a model, unless the options say otherwise.
struct Recipe {
  int epochs;
  sg::Index batch;
  double lr;
};

template <sg::Real T, sg::Device D, sg::Module Model>
void train(const examples::Options& options, const Recipe& usual) {
  const auto setting = [&](const char* name, auto least, auto otherwise) {
    return options.text(name).empty() ? otherwise : options.number(name, least);
  };
  const std::filesystem::path load = options.text("--load");
  const std::filesystem::path save = options.text("--save");
  const int epochs = setting("--epochs", 0, load.empty() ? usual.epochs : 0);
  const double peak_rate = setting("--lr", 0.0, usual.lr);
  const auto seed = options.number<std::uint64_t>("--seed", 0);
  const sg::Index wanted_size = setting("--batch", sg::Index{2}, usual.batch);
  const Images training = examples::read_images(options.text("--data"), "train");
  const Images test = examples::read_images(options.text("--data"), "t10k");
  const sg::Index count = std::min(training.count(), setting("--images", sg::Index{2}, training.count()));
  const sg::Index size = std::min(wanted_size, count);
  const sg::Index steps = count / size;  // Each epoch leaves out the few that do not fill a batch.

  sg::seed(seed);
  std::mt19937_64 shuffler(seed);
  Model model;
  if (!load.empty()) sg::io::load(model, load);
  if (save.has_parent_path() && !std::filesystem::is_directory(save.parent_path())) {
    throw std::invalid_argument("--save is in '" + save.parent_path().string() + "', which is not a folder");
  }
  if (epochs == 0) std::printf("test accuracy %.2f%%\n", accuracy<T, D>(model, test));
  sg::AdamW adamw;
  const sg::MemoryProfile<D> profile;
  std::vector<sg::Index> order = positions(count);
  for (int epoch = 0; epoch < epochs; ++epoch) {
    std::shuffle(order.begin(), order.end(), shuffler);
    std::printf("epoch %d/%d ", epoch + 1, epochs);
    double loss = 0;
    const double seconds = examples::seconds_of([&] {
      for (sg::Index step = 0; step < steps; ++step) {
        adamw.lr = peak_rate * sg::cosine_schedule(epoch * steps + step, epochs * steps);
        const Batch<T, D> batch(training, std::span(order).subspan(step * size, size));
        loss += sg::backward(sg::cross_entropy(model(batch.images), batch.labels), sg::save::Keep{},
                             sg::update::InBackward{adamw})
                    .item();
        if (20 * (step + 1) / steps > 20 * step / steps) std::putchar('.');
        std::fflush(stdout);
      }
    });
    std::printf(" loss %.4f   test accuracy %.2f%%   %.1f s\n", loss / static_cast<double>(steps),
                accuracy<T, D>(model, test), seconds);
    if (!save.empty()) sg::io::save(model, save);
  }
  if (!save.empty() && epochs == 0) sg::io::save(model, save);
  std::printf("peak tensor memory: %.1f MiB\n", examples::mebibytes(profile.peak_bytes()));
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(
      argc, argv, "Trains a small classifier on Fashion-MNIST.",
      {{"--data", "/usr/share/datasets/fashion-mnist", "the folder with the four IDX files, gzipped or not"},
       {"--model", "mlp", "mlp, or convnet: four MBConv blocks"},
       {"--epochs", "", "passes over the training images (default 5, for convnet 3, and with --load 0)"},
       {"--batch", "", "images in a step (default 128, for convnet 256)"},
       {"--lr", "", "AdamW's rate at the start of its cosine schedule (default 0.001, for convnet 0.005)"},
       {"--images", "", "train on only the first so many"},
       {"--save", "", "a file for the weights, written after each epoch"},
       {"--load", "", "such a file to start from"},
       {"--seed", "0", "for the weights and the order of the images"},
       examples::device_option()},
      [](const examples::Options& options) {
        examples::on_device(options, [&]<sg::Device D>(D) {
          if (options.choice("--model", {"mlp", "convnet"}) == 0)
            return train<float, D, Classifier<float, D>>(options, {5, 128, 0.001});
          train<float, D, examples::ConvNet<float, D>>(options, {3, 256, 0.005});
        });
      });
}
