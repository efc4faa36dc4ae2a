"""A new format needs only a reader and an entry in the list."""

import numpy as np
import pytest

import psloc
from psloc.ingest.formats import detect
from psloc.ingest.formats.base import Opened, Sheet

HIT = np.dtype([("shot", "<i4"), ("bar", "<i4"), ("light", "<f4")])
SIGNATURE = b"TINY"


def open_tiny(path):
    content = path.read_bytes()
    if not content.startswith(SIGNATURE):
        return None
    hits = np.frombuffer(content, HIT, offset=len(SIGNATURE))

    def blocks(columns, tally):
        yield {name: hits[name] for name in HIT.names if name in columns}

    roles = {"event": "shot", "crystal": "bar", "energy": "light:MeV"}
    return Opened(path, "Tiny", "hits", {"hits": Sheet(HIT.names, blocks, lambda: len(hits), known=roles)})


@pytest.mark.parametrize(
    ("entry", "name"),
    [
        # A digitiser's reader would take these two endings.
        (detect.Format(open_tiny, signatures=(SIGNATURE,)), "run.bin"),
        (detect.Format(open_tiny, endings=(".dat",)), "run.DAT"),
        (detect.Format(open_tiny), "run.tiny"),
    ],
)
def test_a_new_format_is_one_reader_and_one_entry(tmp_path, monkeypatch, entry, name):
    path, other = tmp_path / name, tmp_path / "other.csv"
    path.write_bytes(SIGNATURE + np.array([(7, 5, 0.25), (7, 6, 0.125), (9, 90, 0.5)], HIT).tobytes())
    other.write_text("event,crystal,energy_kev\n1,5,511\n")
    with pytest.raises(psloc.InputError):
        psloc.read(path)

    monkeypatch.setattr(detect, "FORMATS", [entry, *detect.FORMATS])
    assert str(psloc.info(path)) == "Tiny\nhits: 3 rows of shot, bar, light"
    assert psloc.read([other, path]).select(["event", "crystal", "energy_kev"]).to_pydict() == {
        "event": [1, 7, 9],
        "crystal": [[5], [5, 6], [90]],
        "energy_kev": [[511], [250, 125], [500]],
    }
