"""What matplotlib is given to draw, against values computed here from the chosen outcomes."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import binomtest

from shiftproof.core.hashing import derive_seed
from shiftproof.core.text.numbers import real
from shiftproof.reporting.figures import drawing
from shiftproof.reporting.figures.estimates import Estimate
from shiftproof.reporting.figures.examples import coloured
from shiftproof.reporting.figures.experiment_results import Scope, gather
from shiftproof.reporting.figures.labels import number
from shiftproof.reporting.figures.registry import FIGURES
from support.needs import one_database
from support.samples import quick_spec
from support.staged import stage

ANGLES = ["0", "15", "30", "45", "60", "75"]


def reach(recipe, environment):
    """The domains differ in size, so that a weighted mean of the sources would show."""
    own = (recipe.algorithm, recipe.held_out, recipe.seed, recipe.sigma, recipe.epsilon)
    generator = np.random.default_rng(derive_seed(*own, environment))
    return generator.uniform(-0.1, 1.5 * (recipe.sigma or 0.2), 40 + int(environment))


def outcomes(environment, **changes):
    recipe = {"algorithm": "erm", "held_out": "30", "seed": 0, "sigma": None, "epsilon": None}
    return reach(SimpleNamespace(**recipe | changes), environment)


def share(radius, role="target", held_out="30", **changes):
    """In percent, at one radius or at each of an array."""
    names = [name for name in ANGLES if (name == held_out) == (role == "target")]
    found = [outcomes(name, held_out=held_out, **changes) for name in names]
    return 100 * np.mean([np.less_equal.outer(radius, each).mean(axis=-1) for each in found], 0)


@pytest.fixture
def staged(settings, database):
    return lambda spec, reach=reach, **options: stage(settings, database, spec, reach, **options)


@pytest.fixture
def panels(api):
    def composed(experiment_id, name, **scope):
        chart = FIGURES[name].chart(gather(api.app.state.services, experiment_id, Scope(**scope)))
        return drawing.compose(chart, name, []).subfigs[1].axes

    return composed


def lines(axes, label):
    return [line for line in axes.get_lines() if line.get_label() == label]


def words(response):
    assert response.status_code == 200, response.text
    texts = ElementTree.fromstring(response.content).iter("{http://www.w3.org/2000/svg}text")
    return " ".join(each.text or "" for each in texts)


@pytest.mark.parametrize("method", ["fixed", "sequential"])
@one_database
def test_certified_curves_and_envelopes_never_show_more_than_is_certified(staged, panels, method):
    spec = quick_spec(sigma=[0.25, 0.5], evaluate={"attacks": []}, certify={"method": method})
    (axes,) = panels(staged(spec), "certified")
    for at, role in enumerate(["target", "source"]):
        for label, sigmas in {"σ 0.25": [0.25], "σ 0.5": [0.5], "envelope": [0.25, 0.5]}.items():
            line = lines(axes, label)[at]
            assert (line.get_linestyle() == "-") == (role == "target")
            assert bool(line.get_markevery()) == (method == "sequential" and label != "envelope")
            # The corners of the path that is drawn, and not only the data behind it.
            x, y = line.get_path().vertices.T
            curves = [share(x, role, sigma=sigma) for sigma in sigmas]
            truth = np.max(curves, axis=0)
            assert np.all((np.diff(x) == 0) | (np.diff(y) == 0))
            assert np.all(y <= truth + 1e-9)
            assert y[::2] == pytest.approx(truth[::2])
            assert y[0] > 70
            assert y[-1] == 0


@one_database
def test_points_and_lines_are_the_models_own_and_settings_stay_apart(staged, panels):
    spec = quick_spec(
        algorithm=["erm", "at"], epsilon=[0.1, 0.2], seed=[0, 1], evaluate={"epsilons": [0.05]}
    )
    experiment = staged(spec)
    for axes, radius in zip(panels(experiment, "transfer"), (0.1, 0.2), strict=True):
        assert axes.get_title("left") == f"rotated_digits\nPGD, ℓ∞ ε {radius}"
        (line,) = lines(axes, f"at, trained at ε {radius}")
        at = {"algorithm": "at", "epsilon": radius}
        for values, role in zip(line.get_data(), ("source", "target"), strict=True):
            assert values == pytest.approx([share(radius, role, seed=s, **at) for s in (0, 1)])

    (axes,) = panels(experiment, "tradeoff", epsilon=[0.1], algorithm=["ERM"], seed=[1])
    (line,) = lines(axes, "erm")
    assert line.get_xydata()[0] == pytest.approx([share(0, seed=1), share(0.1, seed=1)])
    exact = binomtest(round(share(0.1, seed=1) * 0.7), 70).proportion_ci()
    assert axes.collections[1].get_segments()[0][:, 1] == pytest.approx(100 * np.array(exact))

    # One model of erm serves both runs, so it has one line through all their radii.
    (axes,) = panels(experiment, "epsilon", seed=[0])
    for line, role in zip(lines(axes, "erm"), ("target", "source"), strict=True):
        assert list(line.get_xdata()) == [0, 0.05, 0.1, 0.2]
        assert line.get_ydata() == pytest.approx([share(r, role) for r in line.get_xdata()])


@one_database
def test_classes_and_training_curves(staged, panels):
    experiment = staged(quick_spec(), classes=["cat", "dog"])
    (axes,) = panels(experiment, "classes")
    assert [each.get_text() for each in axes.get_xticklabels()] == ["cat", "dog"]
    radii = outcomes("30")
    for label, radius in (("clean", 0), ("PGD, ℓ∞ ε 0.1", 0.1)):
        expected = [100 * np.mean(radii[first::2] >= radius) for first in (0, 1)]
        assert lines(axes, label)[0].get_ydata() == pytest.approx(expected)
    loss, score = (lines(axes, "erm")[0] for axes in panels(experiment, "training"))
    assert loss.get_xydata().tolist() == [[10, 1.5], [20, 0.5]]
    assert score.get_ydata() == pytest.approx([20, 75, 65])
    assert score.get_xdata()[score.get_markevery()[0]] == 10


@one_database
def test_distances_stand_beside_their_own_domains_gap(staged, panels):
    spec = quick_spec(held_out=["0", "15", "30"], distances={"metrics": ["d_avg"]})
    (axes,) = panels(staged(spec), "distance")
    gaps = [share(0.1, "source", held_out=n) - share(0.1, held_out=n) for n in ANGLES[:3]]
    assert axes.get_xlabel() == "d_avg"
    assert list(lines(axes, "erm")[0].get_xdata()) == [45, 33, 27]
    assert lines(axes, "erm")[0].get_ydata() == pytest.approx(gaps)


@one_database
def test_formats_threads_and_names_that_stay_text(api, staged):
    names = [r"$\frac{$", "<b>&amp;", "$x_1$", "a\x01b"]
    route = f"/experiments/{staged(quick_spec(), classes=names)}/figures"
    listed = [each["name"] for each in api.get(route).json()["items"]]
    assert listed == ["transfer", "tradeoff", "classes", "training"]  # it has no stored gallery
    with ThreadPoolExecutor(4) as pool:
        svg, png, pdf, again = pool.map(
            lambda kind: api.get(f"{route}/classes?format={kind}"), ["svg", "png", "pdf", "svg"]
        )
    assert " ".join([*names[:3], "a?b"]) in words(svg)
    assert svg.content == again.content
    assert Image.open(io.BytesIO(png.content)).width == 1200
    assert pdf.content.startswith(b"%PDF-")
    types = [each.headers["content-type"] for each in (svg, png, pdf)]
    assert types == ["image/svg+xml", "image/png", "application/pdf"]


@one_database
def test_a_figure_says_what_it_lacks(api, staged, settings, monkeypatch):
    def failing(recipe, environment):
        return None if recipe.seed == 0 else reach(recipe, environment)

    spec = quick_spec(seed=list(range(5)), evaluate={"attacks": ["pgd"], "epsilons": [0.2]})
    route = f"/experiments/{staged(spec, failing)}/figures"
    text = words(api.get(f"{route}/epsilon"))
    assert "have not succeeded are missing: 1." in text
    assert "Left out: 1 of 4 seeds." in text
    assert "Left out" not in words(api.get(f"{route}/epsilon?seed=4"))
    assert "Nothing to draw. It needs a finished run with a sigma" in words(
        api.get(f"{route}/certified")
    )
    assert api.get(f"{route}?algorithm=trades").json()["items"] == []
    nothing = gather(api.app.state.services, route.split("/")[2], Scope(seed=[9]))
    assert not any(kind.chart(nothing).panels or kind.chart(nothing).strips for kind in FIGURES)
    shutil.rmtree(settings.home / "artifacts/evaluations")
    monkeypatch.setattr("shiftproof.reporting.figures.experiment_results.MOST_RUNS", 2)
    text = words(api.get(f"{route}/classes"))
    assert "first 2 runs are read" in text
    assert text.count("lost") == 2


@one_database
def test_bad_requests(api, staged):
    route = f"/experiments/{staged(quick_spec())}/figures"
    for address, status, hint in [
        (f"{route}/galery", 404, "Did you mean 'gallery'"),
        (f"{route}/transfer?format=gif", 422, "svg, png, pdf"),
        (f"{route}/transfer?algoritm=erm", 422, "Did you mean 'algorithm'"),
        (f"{route}?metric=clean", 422, "fgsm, pgd"),
        (f"{route}?epsilon=x", 422, "epsilon"),
        ("/experiments/0/figures/transfer", 404, "no experiment"),
        ("/experiments/%00/report", 404, "no experiment"),
    ]:
        answer = api.get(address)
        assert answer.status_code == status
        assert hint in answer.json()["detail"]


@pytest.mark.parametrize(
    ("channels", "colour"), [([0.2], [0.2] * 3), ([1, 0], [1, 0.5, 0]), ([0, 2, 1], [0, 1, 1])]
)
def test_images_of_any_depth_become_colour(channels, colour):
    image = np.array(channels)[:, None, None] * np.ones((1, 4, 5))
    assert coloured(image).tolist() == [[colour] * 5] * 4


def test_a_difference_has_newcombes_interval():
    # Example (a) of Newcombe (1998), "Interval estimation for the difference between independent
    # proportions", method 10.
    first, second = (
        Estimate(count / n, *binomtest(count, n).proportion_ci(method="wilson"), n)
        for count, n in ((56, 70), (48, 80))
    )
    found = first.minus(second)
    assert found[:3] == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize("truth", [0.01, 0.5, 0.93])
def test_the_interval_of_a_gap_covers_it(truth):
    def estimate(count):
        return Estimate(count / 30, *binomtest(count, 30).proportion_ci(), 30)

    known = list(map(estimate, range(31)))
    trials = np.random.default_rng(0).binomial(30, truth, (2000, 4))
    gaps = [Estimate.mean([known[k] for k in rest]).minus(known[own]) for own, *rest in trials]
    assert np.mean([each.sign == 0 for each in gaps]) >= 0.95
    assert np.mean([each.high - each.low for each in gaps]) < 0.45


@given(st.floats(0, 1), st.floats(0, 1))
def test_different_radii_never_share_a_label(first, second):
    assert (number(first) == number(second)) == (first == second)
    assert real(number(first)) == first
    assert number(4 / 255) == "4/255"
