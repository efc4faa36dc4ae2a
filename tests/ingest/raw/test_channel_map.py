"""The channel map."""

import pytest

import psloc
from psloc.ingest.raw.channel_map import read_map, template

KAPAE = psloc.load_detector()


def test_the_channel_map_and_how_people_save_it(tmp_path):
    path, text = tmp_path / "map.csv", psloc.channel_map()
    assert len(text.splitlines()) == 1 + 393
    for saved in (
        text,
        "My cabling;;;\r\n" + text.upper().replace(",", ";").replace("\n", "\r\n\r\n"),
        text.replace("low", "-z").replace(",,trigger", ",trigger,"),
    ):
        path.write_bytes(saved.encode())
        assert read_map(path, KAPAE) == template(KAPAE)
    for old, new, cause in (
        ("0,1,0,high", "0,0,0,high", "listed twice"),
        ("0,1,0,high", "0,1,0,low", "second channel"),
        ("0,1,0,high", "0,1,200,high", "does not have"),
        ("0,1,0,high", "0,1,0,top", "top"),
        ("0,1,0,high", "0,1,0,cap", "is a bar"),
        (",trigger", ",unused", "trigger"),
        ("board", "card", "lacks the column board"),
    ):
        path.write_text(text.replace(old, new, 1))
        with pytest.raises(psloc.InputError, match=cause):
            read_map(path, KAPAE)
