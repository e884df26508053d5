import json
import shutil

import pytest

from rlx_studio.errors import StudioError
from rlx_studio.models.open import open_model
from support.oracle import CASES

TEMPLATE = """\
{{ bos_token }}
  {% for message in messages %}
[{{ message.role }}] {{ message.content }}{{ eos_token }}
  {% endfor %}
{% if add_generation_prompt %}[assistant]{% endif %}"""


@pytest.fixture
def chat(tmp_path):
    def render(template=None, file=None, prompt="Hi"):
        shutil.copy(CASES / "llama" / "config.json", tmp_path)
        config = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": template}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
        if file:
            (tmp_path / "chat_template.jinja").write_text(file)
        return open_model(tmp_path).chat(prompt)

    return render


def test_one_turn_and_the_start_of_the_reply(chat):
    assert chat(TEMPLATE, prompt="{{ 1 }} <b>") == "<s>\n[user] {{ 1 }} <b></s>\n[assistant]"


def test_a_file_of_its_own_wins(chat):
    assert chat(TEMPLATE, file="{{ bos_token }}new") == "<s>new"


def test_the_default_among_several(chat):
    assert chat([{"name": "tools", "template": "a"}, {"name": "default", "template": "b"}]) == "b"


def test_what_published_templates_use(chat):
    template = "{% generation %}{{ messages[0].content | tojson }}{% endgeneration %}"
    assert chat(template + "{{ strftime_now('%%') }}", prompt="<é>") == '"<é>"%'


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        ([{"name": "tools", "template": "a"}], "no default"),
        ("\n{% for %}", "chat_template, line 2"),
        ("{{ raise_exception('a system turn is needed') }}", "a system turn is needed"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ cycler.__init__.__globals__ }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"),
    ],
)
def test_a_missing_or_bad_template_is_explained(chat, template, message):
    with pytest.raises(StudioError, match=message):
        chat(template)
