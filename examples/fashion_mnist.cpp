// Classifies Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) with a 784-512-10 network.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numbers>
#include <numeric>
#include <random>
#include <slimgrad/slimgrad.hpp>
#include <span>
#include <vector>

#include "support/command_line.hpp"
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
template <sg::Real T, sg::Device D>
double accuracy(Classifier<T, D>& model, const Images& data) {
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

template <sg::Real T, sg::Device D>
void train(const examples::Options& options) {
  const int epochs = options.number("--epochs", 1);
  const double peak_rate = options.number("--lr", 0.0);
  const auto seed = options.number<std::uint64_t>("--seed", 0);
  const auto wanted_size = options.number<sg::Index>("--batch", 2);
  const Images training = examples::read_images(options.text("--data"), "train");
  const Images test = examples::read_images(options.text("--data"), "t10k");
  const sg::Index size = std::min(wanted_size, training.count());
  const sg::Index steps = training.count() / size;  // Each epoch leaves out the few that do not fill a batch.

  sg::seed(seed);
  std::mt19937_64 shuffler(seed);
  Classifier<T, D> model;
  sg::AdamW adamw;
  const sg::MemoryProfile<D> profile;
  std::vector<sg::Index> order = positions(training.count());
  for (int epoch = 0; epoch < epochs; ++epoch) {
    std::shuffle(order.begin(), order.end(), shuffler);
    std::printf("epoch %d/%d ", epoch + 1, epochs);
    double loss = 0;
    const double seconds = examples::seconds_of([&] {
      for (sg::Index step = 0; step < steps; ++step) {
        const double progress = (epoch + static_cast<double>(step) / static_cast<double>(steps)) / epochs;
        adamw.lr = peak_rate * (1 + std::cos(std::numbers::pi * progress)) / 2;
        const Batch<T, D> batch(training, std::span(order).subspan(step * size, size));
        loss += sg::backward(sg::cross_entropy(model(batch.images), batch.labels), sg::save::Keep{},
                             sg::update::InBackward{adamw})
                    .item();
        if (20 * (step + 1) / steps > 20 * step / steps) std::putchar('.');
        std::fflush(stdout);
      }
    });
    std::printf(" loss %.4f   test accuracy %.2f%%   %.1f s\n", loss / static_cast<double>(steps),
                accuracy(model, test), seconds);
  }
  std::printf("peak tensor memory: %.1f MiB\n", examples::mebibytes(profile.peak_bytes()));
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(
      argc, argv, "Trains a small classifier on Fashion-MNIST.",
      {{"--data", "/usr/share/datasets/fashion-mnist", "the folder with the four IDX files, gzipped or not"},
       {"--epochs", "5", "passes over the training images"},
       {"--batch", "128", "images in a step"},
       {"--lr", "0.001", "AdamW's rate at the start of its cosine schedule"},
       {"--seed", "0", "for the weights and the order of the images"},
       examples::device_option()},
      [](const examples::Options& options) {
        examples::on_device(options, [&]<sg::Device D>(D) { train<float, D>(options); });
      });
}
