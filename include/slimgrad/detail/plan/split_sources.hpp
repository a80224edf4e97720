// One matmul often makes the gate and the up projection side by side, and its readers slice them apart. For a chain, it
// becomes one matmul for each part, over that part of the weight.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "slimgrad/detail/plan/find_chains.hpp"
#include "slimgrad/detail/plan/stand_in.hpp"

namespace slimgrad::detail {

/// Some columns of a Columns::Source. The op takes its sizes from the Call, so its own kernels serve.
class SourcePart final : public Op {
 public:
  SourcePart(const Op& whole, Index width)
      : Op(whole.type, with_length(whole.shape(), -1, width), whole.traits, std::vector(whole.inputs)), whole_(whole) {
    traits.cost *= static_cast<double>(width) / static_cast<double>(whole.shape()[-1]);
    traits.reduces_columns = false;
  }

  void forward(const Call& call) const override { whole_.forward(call); }
  void backward(const Call& call) const override { whole_.backward(call); }
  [[nodiscard]] int cut_axis(Cut cut, int input) const override { return whole_.cut_axis(cut, input); }
  [[nodiscard]] std::optional<InputSet> row_inputs() const override { return whole_.row_inputs(); }

 private:
  const Op& whole_;
};

class SourceSplitter {
 public:
  /// Gives each source that `finder` found to be read in parts a vertex for each of those.
  [[gnu::cold]] static Graph rewrite(Graph& graph, const ChainFinder& finder) {
    SourceSplitter splitter(graph, finder);
    for (int v = 0; v < graph.size(); ++v) {
      if (!finder.is_read_in_parts(v)) splitter.add(v);
    }
    for (const Link& root : graph.roots) splitter.graph_.roots.push_back(root).from = splitter.position_[root.from];
    return std::move(splitter.graph_);
  }

 private:
  struct Part {
    Index first;
    int position;
    int earlier;  // The part of the same source before this one, or -1.
  };

  SourceSplitter(Graph& graph, const ChainFinder& finder)
      : old_(graph), finder_(finder), graph_(graph.successor()), position_(graph.size(), -1) {}

  const Layout* own(const Layout& layout) {
    graph_.made.push_back(std::make_shared<Layout>(layout));
    return static_cast<const Layout*>(graph_.made.back().get());
  }

  [[gnu::cold]] void add(int v) {
    List<Link> links;
    for (Link link : old_.inputs(v)) {
      if (finder_.is_read_in_parts(link.from)) {
        const Index whole = old_.vertices[link.from].node->shape()[-1];
        const Index width = link.layout->shape[-1];
        link.from = part_of(link.from, link.layout->offset % whole, width);
        link.layout = own(with_row_length(*link.layout, whole, width));
      } else {
        link.from = position_[link.from];
      }
      links.push_back(link);
    }
    const int first_link = graph_.links.size();
    for (const Link& link : links) graph_.links.push_back(link);
    position_[v] = graph_.add_vertex(old_.vertices[v], first_link);
  }

  /// A part is added just before its first reader.
  [[gnu::cold]] int part_of(int source, Index first, Index width) {
    for (int i = position_[source]; i >= 0; i = parts_[i].earlier) {
      if (parts_[i].first == first) return parts_[i].position;
    }
    Op& whole = old_.vertices[source].op();
    const int first_link = graph_.links.size();
    for (int input = 0; input < old_.vertices[source].link_count; ++input) {
      Link link = old_.inputs(source)[input];
      link.from = position_[link.from];
      if (const int axis = whole.cut_axis(Cut::Result, input); axis != uncut)
        link.layout = own(link.layout->sliced(axis, first, first + width));
      graph_.links.push_back(link);
    }
    Op& part = make_stand_in<SourcePart>(graph_, whole, whole, width);
    const int position = graph_.add_vertex(vertex_of(part, old_.vertices[source]), first_link);
    parts_.push_back({first, position, std::exchange(position_[source], parts_.size())});
    return position;
  }

  const Graph& old_;
  const ChainFinder& finder_;
  Graph graph_;
  List<int> position_;  // In the new graph or, for a source that is split, that of its latest part in `parts_`.
  List<Part> parts_;
};

}  // namespace slimgrad::detail
