"""A measurement that is held as text raises an error unless an option excludes it."""

import numpy as np
import pandas as pd
import pytest

import kdask

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"age": RNG.normal(40, 5, 200), "spend": RNG.normal(5_000, 500, 200)})
FAST_OPTIONS = {"k_values": [1, 2], "criteria": ["elbow"]}


@pytest.mark.parametrize(
    "template",
    ["${:,.2f}", "{:,.2f}", "{:.0f} €", "{:.1f}%", "{:.0f} kg", "CHF {:.0f}.00", "{:.0f}"],
)
def test_amounts_as_text_are_refused_by_name(template):
    with pytest.raises(kdask.DataError, match="held as text in 'spend'"):
        kdask.recommend(FRAME.assign(spend=FRAME.spend.map(template.format)), **FAST_OPTIONS)


@pytest.mark.parametrize("option", [{"columns": ["age"]}, {"describe": ["spend"]}])
def test_amounts_as_text_can_be_excluded(option):
    frame = FRAME.assign(spend=FRAME.spend.map("${:,.2f}".format))
    assert kdask.recommend(frame, **FAST_OPTIONS, **option).preparation.names == ("age",)


def test_addresses_and_versions_are_no_amounts():
    frame = FRAME.assign(
        host=[f"192.168.100.{i}" for i in range(200)], build=[f"2.{i % 20}.1" for i in range(200)]
    )
    assert kdask.recommend(frame, **FAST_OPTIONS).preparation.names == ("age", "spend")
