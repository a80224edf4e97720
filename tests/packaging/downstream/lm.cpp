#include <slimgrad/lm/chat_template.hpp>

int main() try {
  return slimgrad::lm::ChatTemplate("{{ messages[0].content | upper }}").apply({{"user", "hi"}}) == "HI" ? 0 : 1;
} catch (...) {
  return 1;
}
