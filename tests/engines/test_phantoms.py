"""Phantoms: their files, where their decays happen, and what their matter does."""

import nibabel
import numpy as np
import pytest
from helpers import assert_mean, column, hits_of

import psloc
from psloc.core.columns import true_positions
from psloc.engines.experiment import Experiment
from psloc.engines.fast.engine import FastEngine
from psloc.physics.materials import BODY_MATERIALS
from psloc.physics.photons import attenuation

WATER = {"shape": "cylinder", "diameter_mm": 25, "length_mm": 50}
MIXED = {
    "nuclide": "Ga68",
    "regions": [
        {"shape": "ellipsoid", "diameters_mm": [26, 20, 70], "material": "tissue", "activity_bq_per_ml": 1e3},
        {"shape": "sphere", "centre_mm": [3, 0, 12], "diameter_mm": 12, "material": "lung", "activity_bq_per_ml": 8e3},
        {"shape": "cylinder", "centre_mm": [0, -5, 0], "diameter_mm": 4, "length_mm": 50, "material": "bone"},
        {"shape": "box", "centre_mm": [-4, 2, -10], "size_mm": [5, 5, 8], "material": "air"},
        {"shape": "point", "centre_mm": [0, -5, 3], "activity_bq": 5e3},
    ],
}


def solids_of(*regions):
    return Experiment.of("kapae-pet", {"regions": regions}).solids


def save(path, values, affine, **header):
    image = nibabel.Nifti1Image(np.float32(values), affine)
    for key, value in header.items():
        image.header[key] = value
    nibabel.save(nibabel.Nifti1Image(image.dataobj, None, image.header), path)
    return str(path)


def test_the_later_region_holds():
    solids = Experiment.of("kapae-pet", "mouse").solids
    tumour, body = np.pi / 6 * 0.5**3, np.pi * 1.25**2 * 5
    total = 1e5 * tumour + 2e4 * (body - tumour)
    assert solids.activity_bq == pytest.approx(total, rel=1e-3)
    points = solids.decay_points(1, range(400_000))
    assert_mean(np.linalg.norm(points - (-4, 6, -7), axis=1) < 2.5, 1e5 * tumour / total)
    assert np.hypot(*points.T[:2]).max() <= 12.5


@pytest.mark.parametrize(
    ("region", "variances"),
    [
        ({"shape": "sphere", "diameter_mm": 10}, [5, 5, 5]),
        ({"shape": "cylinder", "diameter_mm": 8, "length_mm": 60}, [4, 4, 300]),
        ({"shape": "ellipsoid", "diameters_mm": [10, 20, 40]}, [5, 20, 80]),
        ({"shape": "box", "size_mm": [6, 12, 24]}, [3, 12, 48]),
        ({"shape": "cylinder", "inner_diameter_mm": 6, "diameter_mm": 8, "length_mm": 600}, [6.25, 6.25, 3e4]),
    ],
)
def test_decays_fill_their_shape(region, variances):
    points = solids_of(region | {"centre_mm": [1, -2, 3], "activity_bq": 7}).decay_points(1, range(100_000))
    for values, mean, variance in zip(points.T, (1, -2, 3), variances, strict=True):
        assert_mean(values, mean)
        assert_mean((values - mean) ** 2, variance)


def test_a_voxel_map_follows_its_affine(tmp_path):
    values = np.zeros((6, 5, 4))
    values[1, 2, 3], values[4, 0, 1] = 1000, 3000
    # In metres, with the axes in another order and one of them reversed.
    affine = np.array([[0, -2, 0, 5], [0, 0, 1, -3], [3, 0, 0, -10], [0, 0, 0, 1e3]]) / 1e3
    solids = Experiment.of("kapae-pet", save(tmp_path / "a.nii.gz", values, affine, xyzt_units=1)).solids
    assert solids.activity_bq == pytest.approx(4000 * 6e-3)
    points = solids.decay_points(1, range(20_000))
    first, second = ((abs(points - centre) <= (1.001, 0.501, 1.501)).all(axis=1) for centre in ((1, 0, -7), (5, -2, 2)))
    assert (first | second).all()
    assert_mean(first, 0.25)


def test_a_sphere_of_water_attenuates_as_its_radius_says():
    def whole_pairs(diameter_mm):
        regions = [{"shape": "sphere", "diameter_mm": diameter_mm}, {"shape": "point", "activity_bq": 1}]
        hits = hits_of(psloc.simulate({"regions": regions}, 4e5, detector="kapae-pet", decay="2gamma", seed=1))
        return np.mean(hits.sum(hits.energy_kev) > 1021.5)

    # Rayleigh's scattering takes no energy.
    rates = attenuation(BODY_MATERIALS["water"], np.array([511.0]))
    assert whole_pairs(30) / whole_pairs(6) == pytest.approx(
        np.exp(-24 * (rates.compton + rates.photoelectric)[0]), rel=0.01
    )


@pytest.mark.parametrize(("nuclide", "mean_mm"), [("F18", 0.55), ("Ga68", 2.6)])
def test_positrons_stop_at_their_range_in_water(nuclide, mean_mm):
    """Published simulations of the mean distance spread by over 10%."""
    regions = [{"shape": "sphere", "diameter_mm": 30}, {"shape": "point", "activity_bq": 1}]
    table = psloc.simulate({"nuclide": nuclide, "regions": regions}, 2e4, detector="kapae-pet", seed=1)
    assert np.nanmean(np.linalg.norm(true_positions(table), axis=1)) == pytest.approx(mean_mm, rel=0.15)
    assert_mean(column(table, "true_state")[column(table, "true_state") % 4 > 0] == 3, 0.27)


def test_f18_has_geant4s_range_in_water():
    """The mean distance, its median and its 90th percentile, from 30,000 decays in Geant4 11.4, are good to 1%."""
    regions = [{"shape": "sphere", "diameter_mm": 30}, {"shape": "point", "activity_bq": 1}]
    mm = np.linalg.norm(true_positions(psloc.simulate({"regions": regions}, 1e5, detector="kapae-pet", seed=1)), axis=1)
    np.testing.assert_allclose([np.nanmean(mm), *np.nanquantile(mm, [0.5, 0.9])], [0.488, 0.401, 1.042], rtol=0.035)


def test_both_projections_of_the_angle_between_photons_from_water_are_gaussian():
    regions = [{"shape": "sphere", "diameter_mm": 3}, {"shape": "point", "activity_bq": 1}]
    # Plastic, because Rayleigh scattering in a heavy crystal would turn a photon before its first deposit.
    crystals = {"material": "plastic", "bore": 4, "cap_length_mm": 0, "wrap_mm": 0}
    experiment = Experiment.of({"crystals": crystals, "trigger": {"kind": "coincidence"}}, {"regions": regions})
    chunk = FastEngine(experiment, 1, with_firsts=True)(range(200_000))
    origin = true_positions(chunk)
    first, second = (np.column_stack([column(chunk, f"true_first{n}_{x}_mm") for x in "xyz"]) - origin for n in (1, 2))
    in_water = np.isfinite(first + second).all(axis=1) & (np.linalg.norm(origin, axis=1) < 1.5)
    in_plane = np.cross(first, [0, 0, 1])
    for axis in (in_plane, np.cross(first, in_plane)):
        sine = (second * axis).sum(axis=1) / np.linalg.norm(second, axis=1) / np.linalg.norm(axis, axis=1)
        pulls = np.degrees(sine[in_water]) / (0.5 / 2.3548)
        unscattered = pulls[abs(pulls) < 4.5]
        assert len(unscattered) > 0.9 * len(pulls)
        assert_mean(unscattered**2, 1)
        assert_mean(unscattered**4, 3)


@pytest.mark.geant4
@pytest.mark.parametrize("kind", ["shapes", "voxels"])
def test_the_engines_agree_on_a_phantom(tmp_path, kind):
    phantom = MIXED
    if kind == "voxels":
        x, y, z = np.ogrid[-5:6, -5:6, -8:9]
        inside, affine = (
            x * x + y * y < 25 + 0 * z,
            np.array([[2, 0, 0, -10], [0, 2, 0, -10], [0, 0, 2, -16], [0, 0, 0, 1]]),
        )
        files = {"file": inside * (1 + (x > 1)) * 1e4, "attenuation_file": inside * np.where(z > 2, 0.03, 0.096)}
        phantom = {
            "regions": [
                {"shape": "voxels"}
                | {key: save(tmp_path / f"{key}.nii", values, affine) for key, values in files.items()}
            ]
        }
    tables = [
        psloc.simulate(phantom, events, detector="kapae-pet", engine=engine, seed=1)
        for engine, events in (("fast", 2e5), ("geant4", 1.2e4))
    ]
    assert psloc.validate(*tables)["agrees"]
    on_walls = [abs(true_positions(table)[:, :2]).max(axis=1) > 15.2 for table in tables]
    assert_mean(on_walls[1], on_walls[0].mean())


@pytest.mark.parametrize(
    ("regions", "cause"),
    [
        ([WATER | {"diameter_mm": 31, "activity_bq": 1}], "overlaps the crystals"),
        ([{"shape": "point", "centre_mm": [0, 16, 0], "activity_bq": 1}], "overlaps the crystals"),
        ([WATER | {"activity_bq_per_ml": -1}], "can't be negative"),
        ([WATER], "no activity"),
        ([{"shape": "sphere", "diameter_mm": 5, "activity_bq": 1}, WATER], "outermost region first"),
        ([{"shape": "sphere", "activity_bq": 1}], "needs diameter_mm"),
        ([WATER | {"size_mm": [1, 1, 1]}], "has no size_mm"),
        ([WATER | {"material": "cheese"}], "unknown material"),
        ([WATER | {"density_g_cm3": n / 9, "activity_bq": 1} for n in range(1, 65)], "64 are the most"),
        ([{"shape": "voxels", "file": "nowhere.nii"}], "does not exist"),
        ([], "at least 1"),
    ],
)
def test_a_bad_phantom_names_the_cause(regions, cause):
    with pytest.raises(psloc.InputError, match=cause):
        solids_of(*regions)


def test_a_bad_volume_names_the_cause(tmp_path):
    ones, flat = np.ones((3, 3, 3)), np.diag([1, 1, 0, 1])
    whole = save(tmp_path / "whole.nii.gz", np.random.default_rng(0).random((9, 9, 9)), np.eye(4))
    (tmp_path / "cut.nii.gz").write_bytes((tmp_path / "whole.nii.gz").read_bytes()[:900])
    for path, cause in (
        (save(tmp_path / "a.nii", ones, np.eye(4), sform_code=0, qform_code=0), "no usable affine"),
        (save(tmp_path / "b.nii", ones, np.eye(4), srow_z=flat[2]), "no usable affine"),
        (save(tmp_path / "c.nii", -ones, np.eye(4)), "negative activity"),
        (save(tmp_path / "d.nii", np.nan * ones, np.eye(4)), "NaN"),
        (save(tmp_path / "e.nii", np.ones((3, 3, 3, 2)), np.eye(4)), "one 3D volume"),
        (save(tmp_path / "f.nii", ones, np.diag([9, 9, 9, 1])), "overlaps the crystals"),
        (tmp_path / "cut.nii.gz", "truncated"),
    ):
        with pytest.raises(psloc.InputError, match=cause):
            psloc.simulate(path, 1, detector="kapae-pet")
    with pytest.raises(psloc.InputError, match="1/cm, where water is"):
        solids_of(
            {"shape": "voxels", "file": whole, "attenuation_file": save(tmp_path / "g.nii", 900 * ones, np.eye(4))}
        )


def test_a_phantom_can_be_described_and_drawn(cli, tmp_path):
    assert "F18 in the phantom mouse" in cli("info mouse")
    highest = psloc.show("mouse", tmp_path / "mouse.png").axes[0].collections[0].get_clim()[1]
    assert highest == pytest.approx(1e5, rel=0.15)


def test_a_phantom_needs_room_and_the_right_analysis():
    with pytest.raises(psloc.InputError, match="kapae-pet"):
        psloc.simulate("mouse", 1)
    with pytest.raises(psloc.InputError, match="overlaps the film"):
        psloc.simulate({"regions": [{"shape": "sphere", "diameter_mm": 3, "activity_bq": 1}]}, 1)
    with pytest.raises(psloc.InputError, match="psloc image"):
        psloc.run("locate", "mouse", 100)
