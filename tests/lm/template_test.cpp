#include "lm/support.hpp"

TEST_CASE("templates give what transformers' Jinja gives") {
  const nlohmann::json reference = lm_json("text/templates.json");
  for (const nlohmann::json& each : reference["cases"])
    CHECK(lm::ChatTemplate(each["template"].get<std::string>()).render(reference["variables"].get<std::string>()) ==
          each["output"].get<std::string>());
  CHECK(lm::ChatTemplate("{{ bos_token }}{{ messages[0].content }}{{ '?' if add_generation_prompt }}",
                         {{"bos_token", "<s>"}})
            .apply({{"user", "{{ 1 }}"}}) == "<s>{{ 1 }}?");
}

TEST_CASE("a template's errors give their line, and it can neither read a file nor run or grow without end") {
  const auto repeated = [](const std::string& text, int count) {
    std::string all;
    while (count-- > 0) all += text;
    return all;
  };
  const std::string growing = "{% set n = namespace(v='x') %}{% for i in range(99) %}{% set n.v = ";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"a\n{% if true %}\n{{ 1 + }}", "line 3 of the chat template: a value is expected"},
      {"\n{{ missing.name }}", "line 2 of the chat template: 'name' is looked up in an undefined value"},
      {"{% for m in messages %}", "endfor is expected"},
      {"{{ 'a", "a string is not closed"},
      {"{{ raise_exception('no systems') }}", "refuses these messages: no systems"},
      {"{% include '/etc/passwd' %}", "'include' is not supported"},
      {"{{ ''.__class__.mro() }}", "a string or a dict is needed"},
      {"{{ 1|wordwrap }}", "'wordwrap' is not supported"},
      {"{{ 1 // 0 }}", "divides by zero"},
      {"{{ 9223372036854775807 + 1 }}", "does not fit"},
      {"{{ " + repeated("(", 5000) + " }}", "nested more than 64"},
      {repeated("{% if 1 %}", 5000), "nested more than 64"},
      {"{{ 1" + repeated("+1", 5000) + " }}", "nested more than 160"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nested more than 160"},
      {growing + "[n.v] %}{% endfor %}", "nested more than 64"},
      {growing + "[n.v, n.v] %}{% endfor %}", "larger than the limit"},
      {growing + "n.v + n.v %}{% endfor %}", "the limit of"},
      {growing + "n %}{% endfor %}", "a namespace cannot be part"},
      {"{% set s = ' ' * 1000 * 1000 %}{% for i in range(999) %}{{ s }}{% endfor %}", "the output is longer"},
      {"{% set s = ' ' * 1000 * 1000 %}{% for i in range(999) %}{{ 'x' in s }}{% endfor %}", "steps"},
      {"{{ range(1000000000)|length }}", "more than 100,000"},
      {std::string((1 << 20) + 1, 'a'), "the limit is 1048576"}};
  for (const auto& each : cases) CHECK_FAILS(ValueError, each.second, lm::ChatTemplate(each.first).apply({}));
}
