import numpy as np
import pytest

import psloc
from psloc.setup.detector import Detector


def test_a_key_left_out_takes_the_value_of_kapae():
    kapae = psloc.load_detector("kapae")
    assert kapae == Detector()
    assert (kapae.geometry.exists.sum(), kapae.geometry.one_sensor.sum()) == (200, 8)
    np.testing.assert_allclose(
        kapae.geometry.centre_mm[[0, 15, 90, 90 + 196]],
        [[-49.725, -49.725, 0], [-42.075, -42.075, 0], [-3.825, -3.825, 50], [-3.825, -3.825, -50]],
    )


def test_resolution_follows_the_light_down_to_the_intrinsic_one():
    def fwhm(material, **readout):
        return psloc.load_detector({"crystals": {"material": material}, "readout": readout}).energy_fwhm

    assert fwhm("BGO") == pytest.approx(0.24)
    assert fwhm("bgo", pde=0.1) == pytest.approx(0.48)
    assert fwhm("LYSO") == pytest.approx(0.24 * np.sqrt(8200 / 32000))
    assert fwhm("LYSO", pde=1) == 0.08
    assert fwhm("LYSO", energy_fwhm=0.05) == 0.05


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[crystals]\nwidht_mm = 3", "did you mean 'width_mm'"),
        ("[cristals]\ncount = 4", "cristals"),
        ("[crystals]\nwidth_mm = -1", "crystals.width_mm"),
        ("[crystals]\nwidth_mm = nan", "crystals.width_mm"),
        ("[crystals]\nwidth_mm = true", "crystals.width_mm"),
        ("[crystals]\nwidth_mm = 7,5", "line 2"),
        ("[crystals]\ncount = 130", "128"),
        ("[crystals]\ncount = 13", "even"),
        ("[crystals]\ncap_length_mm = 75", "no cavity"),
        ("[crystals]\nmaterial = 'cheese'", "unknown material"),
        ("[crystals]\nmaterial = 'PbWO4'\ndensity_g_cm3 = 8.3", "energy_fwhm"),
        ("[trigger]\nside_mm = 16", "wider than the cavity"),
        ("[aerogel]\nthickness_mm = [0, 30]", "cavity ends"),
        ("[readout]\ndead_crystals = [200]", "no such crystal"),
        ("[readout]\nenergy_fwhm = 24", "energy_fwhm"),
        ("[positronium.film]\northo_fraction = 0.99", "more than 1"),
        ("", "no keys"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, text, cause):
    (tmp_path / "d.toml").write_text(text)
    with pytest.raises(psloc.InputError, match=cause):
        psloc.load_detector(tmp_path / "d.toml")


def test_a_file_as_a_person_saves_it(tmp_path):
    (tmp_path / "mine.toml").write_bytes(
        b'\xef\xbb\xbf[Crystals]\r\n\r\nMaterial = "lyso"\r\n[positronium.Aerogel]\r\northo_lifetime_ns = 99\r\n'
    )
    detector = psloc.load_detector(tmp_path / "mine.toml")
    assert (detector.name, detector.crystals.material) == ("mine", "LYSO")
    assert (detector.positronium.aerogel.ortho_lifetime_ns, detector.positronium.aerogel.ortho_fraction) == (99, 0.45)


@pytest.mark.parametrize(
    ("tables", "source", "count"),
    [
        ({}, (0, 0, 0), 16),
        ({"aerogel": {"thickness_mm": [0, 5]}}, (0, 0, 0), 8),
        ({}, (2, 0, 0), 4),
        ({}, (2, 1, 3), 1),
        ({"readout": {"dead_crystals": [0]}}, (0, 0, 0), 4),
        ({"readout": {"dead_crystals": [90]}}, (0, 0, 0), 2),
    ],
)
def test_only_the_symmetries_that_hold(tables, source, count):
    assert len(psloc.load_detector(tables).symmetries(source)) == count


@pytest.mark.parametrize("material", ["BSO", "PVC", "PB", "PS"])
def test_an_acronym_is_not_taken_for_a_formula(material):
    matter = {"material": material, "density_g_cm3": 6.8}
    with pytest.raises(psloc.InputError, match="one atom each"):
        psloc.load_detector({"crystals": matter | {"light_yield_per_mev": 2000}})
    with pytest.raises(psloc.InputError, match="one atom each"):
        psloc.load_phantom({"regions": [matter | {"shape": "sphere", "diameter_mm": 1}]})
    assert psloc.load_detector({"crystals": matter | {"material": "KI", "light_yield_per_mev": 2000}})
