"""Volumes as other programs leave them: what is harmless is read, and what is not names its cause."""

import nibabel
import numpy as np
import pytest
from helpers import SHARED, needs_shared

import psloc
from psloc.analyses.pet.image import body_map
from psloc.data.nifti import read_volume

BALL = (np.square(np.mgrid[-5:6, -5:6, -5:6]).sum(axis=0) <= 16).astype(np.float32)


@pytest.fixture
def saved(tmp_path):
    def save(values, name="volume.nii", kind=nibabel.Nifti1Image):
        nibabel.save(kind(values, np.eye(4)), tmp_path / name)
        return tmp_path / name

    return save


def changed(values, where, value):
    values = values.copy()
    values[where] = value
    return values


@pytest.mark.parametrize("background", [np.nan, -1e-40, -1e-6])
def test_a_harmless_background_is_zero(saved, background):
    np.testing.assert_array_equal(read_volume(saved(changed(BALL, BALL == 0, background)), "activity").values, BALL)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (changed(BALL, (5, 5, 5), np.nan), "NaN inside the body"),
        (changed(BALL, (..., 5), np.nan), "NaN inside the body"),
        (changed(BALL, (0, 0, 0), np.inf), "infinite"),
        (changed(BALL, (0, 0, 0), -0.1), "too large for rounding"),
        (1040 * BALL - 1000, "Hounsfield"),
        (BALL.astype(np.complex64), "complex"),
    ],
)
def test_a_harmful_value_is_refused(saved, values, cause):
    with pytest.raises(psloc.InputError, match=cause):
        read_volume(saved(values), "attenuation")


@pytest.mark.parametrize(("name", "kind"), [("a.img", nibabel.AnalyzeImage), ("a.mgz", nibabel.MGHImage)])
def test_another_format_asks_for_nifti(saved, name, kind):
    path = saved(BALL, name, kind)
    for source in (path, {"regions": [{"shape": "voxels", "file": str(path)}]}):
        with pytest.raises(psloc.InputError, match="convert it to"):
            psloc.simulate(source, 1, detector="kapae-pet")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (0.0096 * BALL, "no body is that light"),
        (changed(0.0096 * BALL, (5, 5, 5), 0.066), "no body is that light"),
        (1.0 * BALL, "no body is that dense"),
        (9.6 * BALL, "no body is that dense"),
    ],
    ids=["per mm", "per mm with steel", "density", "per metre"],
)
def test_a_body_map_in_other_units_is_refused(saved, values, cause):
    path = saved(values)
    with pytest.raises(psloc.InputError, match=cause):
        body_map(path, psloc.load_detector("kapae-pet"))
    region = {"shape": "voxels", "file": str(saved(BALL, "activity.nii")), "attenuation_file": str(path)}
    with pytest.raises(psloc.InputError, match=cause):
        psloc.simulate({"regions": [region]}, 1, detector="kapae-pet")


@pytest.mark.parametrize("mu", [0.026, 0.096, 0.17], ids=["lung", "water", "bone"])
def test_a_body_in_noisy_air_is_a_body(saved, mu):
    assert read_volume(saved(np.maximum(mu * BALL, 0.001)), "attenuation").values.max() == pytest.approx(mu)


@needs_shared
def test_the_reference_volumes():
    assert len(psloc.simulate(SHARED / "faults" / "tiny_negative.nii", 9, detector="kapae-pet")) == 9
    with pytest.raises(psloc.InputError, match="no body is that light"):
        body_map(SHARED / "faults" / "mu_per_mm.nii.gz", psloc.load_detector("kapae-pet"))
