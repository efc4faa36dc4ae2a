"""A calibration's file, and what is shown of it."""

import json
import pickle

import numpy as np
import pytest
from helpers import DATA

import psloc
from psloc.ingest.raw.calibration import Calibration

STORED = DATA / "format-1" / "calibration.json"
TRIGGER = 32


def test_a_calibration_of_format_1_opens_whole():
    stored = json.loads(STORED.read_text())
    assert Calibration.load(STORED).model_dump(mode="json", exclude_unset=True) == stored


@pytest.mark.parametrize(
    "damage",
    [
        lambda fields: fields["drift"].update(gain=[1.0]),
        lambda fields: fields["drift"].update(time_ps=[], gain=[], error=[]),
        lambda fields: fields["channels"][0].update(gain=1e308),
        lambda fields: fields["channels"][0].update(gain=None),
        lambda fields: fields["channels"][0].update(z_length_mm=None),
        lambda fields: fields["channels"][0].update(board=255, channel=2**24 - 1),
        lambda fields: fields["channels"][TRIGGER].update(crystal=10**6),
        lambda fields: fields.update(channels=fields["channels"][TRIGGER:]),
        lambda fields: fields.update(format_version="one"),
    ],
)
def test_a_damaged_calibration_is_refused(tmp_path, damage):
    fields = json.loads(STORED.read_text())
    damage(fields)
    for text in (json.dumps(fields), json.dumps(fields)[:900], "[" * 100_000):
        (tmp_path / "calibration.json").write_text(text)
        with pytest.raises(psloc.InputError, match=r"calibration\.json"):
            Calibration.load(tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[]", "damaged"), ('{"format_version": 1}', "is not a calibration"), ('{"format_version": 2}', "upgrade psloc")],
)
def test_another_json_file_gives_no_detector(tmp_path, text, cause):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(psloc.InputError, match=cause):
        psloc.simulate("F18", 1, detector=tmp_path / "other.json")


def test_a_calibration_is_shown_briefly():
    stored = Calibration.load(STORED)
    calibration = stored.model_copy(update={"detector": stored.detector.model_copy(update={"name": "<b>mine"})})
    assert len(repr(calibration)) < 80
    assert str(calibration).endswith(f"33 ok channels\n{stored.detector.energy_fwhm:.1%} FWHM at 511 keV.")
    gains = [one.gain for one in calibration.channels[:TRIGGER]]
    assert float(calibration.table()[0]["Median"]) == pytest.approx(np.median(gains), rel=1e-3)
    html = calibration._repr_html_()
    assert ("<table>" in html, "data:image/png" in html, "<b>" in html) == (True, True, False)
    assert pickle.loads(pickle.dumps(calibration)) == calibration
