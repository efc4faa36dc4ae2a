from dataclasses import replace

import numpy as np

import psloc
from psloc.report.detector import detector_figure
from psloc.setup.detector import Detector


def test_crystals_are_drawn_as_their_table_turns_them(monkeypatch):
    detector = psloc.load_detector({"crystals": {"count": 4}})
    table, root = detector.geometry, np.sqrt(0.5)
    turned = replace(table, axes=table.axes @ [[root, root, 0], [-root, root, 0], [0, 0, 1]])
    monkeypatch.setattr(Detector, "geometry", turned)
    outlines = detector_figure(detector).axes[0].collections[0].get_paths()
    assert len(outlines) == 16
    corners = outlines[0].vertices[:4] - table.centre_mm[0, :2]
    np.testing.assert_allclose(np.sort(abs(corners)), [[0, 7.5 * root]] * 4, atol=1e-9)
