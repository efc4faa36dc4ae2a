import numpy as np
import pytest
from helpers import SHARED, needs_shared

import psloc
from psloc.core.errors import InputError
from psloc.ingest.formats.spectra import open_spectrum, read_spectra
from psloc.ingest.tally import Tally

COUNTS = [(7 * n * n) % 1500 for n in range(45)]


def lines(line):
    return "".join(line(n, count) + "\n" for n, count in enumerate(COUNTS))


def hydraharp(second):
    head = "#HydraHarp 400  Histogram Data\t\t\t1/2/2021 01:00:00 PM\n#channels per curve\n45\n"
    head += "#display curve no.\n0\t1\t\n#memory block no.\n0\t1\t\n#ns/bin\n0.0080\t0.0080\t\n#counts\n"
    return head + lines(lambda _, count: f"{count}\t{second}\t")


ALONE = lines(lambda _, count: f"{count:8}")
TEN_TO_A_LINE = "".join("\t" + "\t".join(map(str, COUNTS[n : n + 10])) + "\t\n" for n in range(0, 45, 10))
MAESTRO = f"$SPEC_ID:\nwater\n$MEAS_TIM:\n600 601\n$DATA:\n0 44\n{ALONE}$ROI:\n0\n"
COMPASS = "C0 = 0; C1 = 1; C2 = 0; unit = keV\nRealTime = 0:01:00.100\nLiveTime = 0:01:00.000\n"
COMPASS += lines(lambda n, count: f"{n} {count} {n}")
# The text, its first channel and its channel's width.
LAYOUTS = {
    "counts": (ALONE, 0, None),
    "a title": ("Water at 20 C\n\ncounts\n" + ALONE, 0, None),
    "channels": (lines(lambda n, count: f"{n + 1}\t{count}"), 1, None),
    "numpy": ("# channel counts\n" + lines(lambda n, count: f"{n:.6e} {count:.6e}"), 0, None),
    "quotes": ('\ufeff"Channel","Counts"\n' + lines(lambda n, count: f'"{n + 5}","{count}"') + ",\n", 5, None),
    "blanks before quotes": (lines(lambda n, count: f'"{n + 5}", "{count}"'), 5, None),
    "times": ("Time (ns) Counts\n" + lines(lambda n, count: f"{n * 0.025 - 1:.3f} {count}"), 0, 25),
    "commas": ("run 7;\ntime_ps;counts\n" + lines(lambda n, count: f"{n * 12.5};{count}".replace(".", ",")), 0, 12.5),
    "errors": ("channel,t [ps],counts,error\n" + lines(lambda n, count: f"{n + 2},{4 * n},{count},1.5"), 2, 4),
    "units": ("Time\tCounts\nns\t\n" + lines(lambda n, count: f"{n / 100}\t{count}"), 0, 10),
    "a width in a channel's name": ("Channel (12.5 ps/ch);Counts\n" + lines(lambda n, count: f"{n};{count}"), 0, None),
    "polystyrene": ("# PS 295K\n" + lines(lambda n, count: f"{n / 80} {count}"), 0, None),
    "a setting": ("# dead_time(us) 5\n" + lines(lambda n, count: f"{n} {count}"), 0, None),
    "falling times": ("time (ns),counts\n" + lines(lambda n, _: f"{(44 - n) / 80},{COUNTS[44 - n]}"), 0, 12.5),
    "falling channels": (lines(lambda n, _: f"{47 - n} {COUNTS[44 - n]}"), 3, None),
    "pandas": (",time_ns,counts\n" + lines(lambda n, count: f"{n},{n / 80},{count}"), 0, 12.5),
    "two words": ("Silicon reference\n" + lines(lambda n, count: f"{n} {count}"), 0, None),
    "LT": (f"water 2\n0.0125\n2\n0.3\n{ALONE}", 0, 12.5),
    "LT in rows": (f"water 2\n0.0125\n2\n0.3\n{TEN_TO_A_LINE}", 0, 12.5),
    "Maestro": (MAESTRO, 0, None),
    "HydraHarp": (hydraharp(0), 0, 8),
    "CoMPASS": (COMPASS, 0, None),
}


@pytest.fixture
def saved(tmp_path):
    def save(text, newline="\n"):
        (tmp_path / "spectrum.dat").write_text(text, "utf-8", newline=newline)
        return tmp_path / "spectrum.dat"

    return save


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_counts(saved, layout, newline):
    text, first, width = LAYOUTS[layout]
    spectrum = read_spectra(saved(text, newline)).curves[0]
    assert spectrum.counts.tolist() == COUNTS
    assert (spectrum.first_channel, spectrum.channel_ps) == (first, pytest.approx(width))
    sheet = next(iter(open_spectrum(saved(text, newline)).sheets.values()))
    (block,) = sheet.blocks(["channel", "counts"], Tally())
    assert (sheet.rows(), block["channel"][0], block["counts"].tolist()) == (45, first, COUNTS)


@pytest.mark.parametrize(
    "text",
    [
        "# time_ns counts\n" + lines(lambda n, count: f"{n / 80:.2f} {count}"),
        "sample,time_ns,counts\n" + lines(lambda n, count: f"PC,{n / 80},{count}"),
        "time_ns;counts;remark\n" + lines(lambda n, count: f"{n / 80};{count};{'peak' if n == 9 else ''}"),
        "time_ns,counts,fit\n" + lines(lambda n, count: f"{n / 80},{count},{count + 0.3}"),
    ],
)
def test_rounded_times_and_other_columns_do_no_harm(saved, text):
    (spectrum,) = read_spectra(saved(text)).curves.values()
    assert (spectrum.counts.tolist(), spectrum.channel_ps) == (COUNTS, pytest.approx(12.5, rel=0.002))


@pytest.mark.parametrize(
    "text",
    [
        "event,energy\n" + lines(lambda n, count: f"{n},{count}"),
        "event,channel,counts\n" + lines(lambda n, count: f"{n},{n},{count}"),
        lines(lambda n, count: f"{1000 * n}\t{count}\t3"),
        lines(lambda n, count: f"{count} {n}"),
    ],
)
def test_other_tables_are_not_claimed(saved, text):
    assert open_spectrum(saved(text)) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MAESTRO[: MAESTRO.index(ALONE) + 9 * 30], "states 45 channels, and it has 30"),
        (hydraharp(0)[:-20], "line 53|is the file whole"),
        (lines(lambda n, count: f"{n + (n > 20)} {count}"), "even steps, at line 22"),
        (lines(lambda n, count: f"{n}\t{count:,}"), "grouping"),
        (lines(lambda n, count: f"{n} {count - 5}"), "line 1 has the count -5"),
        (ALONE + "overflow\n" + ALONE, "line 46"),
        (hydraharp(3), "curve 0, 1: choose one with --curve"),
        ("Time (ns);n-Si;PC\n" + lines(lambda n, count: f"{n};{count};{n}"), r"0 \(n-si\), 1 \(pc\): choose one"),
        (lines(lambda n, count: f"{(n + (n > 20)) / 80:.2f} {count}"), "even steps, at line 22"),
        ("channel;counts\n-1;\n" + lines(lambda n, count: f"{n};{count}"), "line 2 looks like a damaged line"),
        ("0.0O0 12\n" + lines(lambda n, count: f"{n} {count}"), "line 1 looks like a damaged line"),
        ("channel;counts\n;12\n" + lines(lambda n, count: f"{n};{count}"), "line 2 looks like a damaged line"),
        ("1O3\n" + ALONE, "line 1 looks like a damaged line"),
        (ALONE + "#N/A\n" + ALONE, "line 46"),
        (COMPASS, "spectrum of energies"),
        (MAESTRO, "--channel-ps"),
    ],
)
def test_what_is_damaged_or_ambiguous_is_named(saved, text, message):
    with pytest.raises(InputError, match=message):
        psloc.lifetime(saved(text))


@pytest.mark.parametrize("reader", [psloc.lifetime, psloc.read])
@pytest.mark.parametrize("header", ["", "time_ns,counts\n"])
@pytest.mark.parametrize("delimiter", ",; \t")
@pytest.mark.parametrize("first", ["about 0.000,0", "0.000 or,0", "0.000,about 0", "~0.000,0"])
def test_a_first_line_with_a_stray_word_is_no_title(saved, reader, header, delimiter, first):
    text = f"{header}{first}\n" + lines(lambda n, count: f"{(n + 1) / 40:.3f},{count}")
    with pytest.raises(InputError, match=f"line {2 if header else 1} looks like a damaged line"):
        reader(saved(text.replace(",", delimiter)))


def test_a_stray_word_is_found_beside_a_column_of_remarks(saved):
    with pytest.raises(InputError, match="line 1 looks like a damaged line"):
        read_spectra(saved("about 0,5,good\n" + lines(lambda n, count: f"{n + 1},{count},good")))


def test_a_stray_word_loses_no_line_of_counts(saved):
    text = "".join(f"{n} {n + 1} {n + 2} {n + 3}\n" for n in range(0, 80, 4))
    assert read_spectra(saved("Run 7\n" + text)).curves[0].counts.tolist() == list(range(80))
    with pytest.raises(InputError, match="line 1 looks like a damaged line"):
        read_spectra(saved("about " + text))


@pytest.mark.parametrize("delimiter", ", ")
@pytest.mark.parametrize("title", ["Run 0", "Run 0 at 295 K", "Sample 7,295", "Na22,0", "00:30", "Si 0,Det 2"])
def test_a_title_may_have_numbers(saved, title, delimiter):
    text = f"{title}\n" + lines(lambda n, count: f"{n + 1},{count}")
    assert read_spectra(saved(text.replace(",", delimiter))).curves[0].counts.tolist() == COUNTS


def test_a_curve_can_be_chosen(saved):
    with pytest.raises(InputError, match="has 135 counts"):
        psloc.lifetime(saved(hydraharp(3)), curve=1)
    with pytest.raises(InputError, match="has 90 counts"):
        psloc.lifetime(saved("Time (ns);PC;PMMA\n" + lines(lambda n, count: f"{n / 80};{count};2")), curve=1)


@needs_shared
def test_measured_files():
    assert open_spectrum(SHARED / "samples/na22_germanium_pairs.txt") is None
    labr = read_spectra(SHARED / "samples/na22_labr3_compass.txt3").curves[0]
    assert 300 + np.argmax(labr.counts[300:500]) == pytest.approx(394.3, abs=2)
