import html
import sys
from html.parser import HTMLParser

import pytest

from fabolas_botorch import Tuner
from fabolas_botorch.__main__ import main
from tests.tuning.toys import REPEATABLE, SQUARE, advance

TEXT = '<script>alert("$x^$")</script>'


def tags_of(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    return tags


def test_a_running_search_becomes_one_page_in_which_users_text_is_text(tmp_path):
    store, page = tmp_path / "<b>.db", tmp_path / "report.html"
    with Tuner({TEXT: [TEXT, "é", "b"], "x": (0.0, 1.0)}, storage=store, **REPEATABLE) as tuner:
        advance(tuner, 5, lambda config, fraction: (config["x"], fraction))
        tuner.tell(tuner.ask(), float("nan"), reason=TEXT, attrs={TEXT: TEXT})
        tuner.ask()
        main(["report", str(store), "-o", str(page)])
    text = page.read_text(encoding="utf-8")
    tags = tags_of(text)
    assert not {"script", "b", "link"} & {tag for tag, _ in tags}
    assert [a["src"][:10] for tag, a in tags if tag == "img"] == ["data:image"] * 6
    assert f"attr_{TEXT}" in html.unescape(text)
    assert "pending" in text


def test_a_run_without_results_has_a_page_and_mistakes_a_message(tmp_path, capsys):
    store, page = str(tmp_path / "run.db"), tmp_path / "report.html"
    with pytest.raises(SystemExit):
        main(["report", store])
    assert "cannot be opened" in capsys.readouterr().err
    Tuner(SQUARE, storage=store).close()
    with pytest.raises(SystemExit):
        main(["report", store, "-o", store])
    assert "would be overwritten" in capsys.readouterr().err
    main(["report", store, "-o", str(page)])
    assert "none yet" in page.read_text()


@pytest.mark.parametrize(("sign", "share"), [(1, 0.1), (-1, 0.7)])
def test_the_largest_loss_and_text_that_is_not_utf8_give_a_report(sign, share, tmp_path):
    def objective(config, fraction):
        return sign * (
            sys.float_info.max if config["x\udcff"] > 1 - share else config["x\udcff"]
        ), 1

    space, store = {"file": ["a\udcff", "b"], "x\udcff": (0.0, 1.0)}, tmp_path / "run.db"
    direction = "minimize" if sign > 0 else "maximize"
    with Tuner(space, storage=store, direction=direction, max_trials=9, **REPEATABLE) as tuner:
        tuner.enqueue({"file": "b", "x\udcff": 1.0}, 1.0)
        advance(tuner, 9, objective)
    main(["report", str(store), "-o", str(page := tmp_path / "report.html")])
    assert page.read_text(encoding="utf-8").count("<img") == 6
    assert repr(tuner.result).encode()
