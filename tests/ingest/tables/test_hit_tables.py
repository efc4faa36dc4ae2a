"""Tables of hits as labs have them: what times count from, what keeps decays apart, and what can't be physical."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from helpers import column, dropped, sums

import psloc
from psloc.ingest.physical import physical_events, released_kev
from psloc.ingest.tables.numbering import offsets
from psloc.ingest.tally import Tally
from psloc.setup.source import PointSource

KAPAE = psloc.load_detector()
F18 = PointSource(nuclide="F18")


def pairs(events, **columns):
    """Two hits of 511 keV for each event number. Other columns are given by event, or by row."""
    rows = 2 * len(events)
    table = {"event": np.repeat(events, 2), "crystal": np.resize([10, 150], rows), "energy_kev": np.full(rows, 511.0)}
    table |= {name: np.repeat(values, rows // len(values)) for name, values in columns.items()}
    return pa.table(table)


def read(table, **options):
    return psloc.read(table, **({"level": "deposits", "detector": "kapae"} | options))


def saved(path, table):
    pyarrow.csv.write_csv(table, path)
    return path


@pytest.mark.parametrize("numbered", [True, False])
def test_times_count_from_the_film(numbered):
    table = pa.table(
        {
            "event": [1, 1, 1, 2, 2],
            "crystal": [-1, 10, 150, 10, -1],
            "energy_kev": [100, 511, 511, 511, 100],
            "time_ns": [50_100, 50_098, 50_103, 90_340, 90_200],
        }
    )
    found = read(table if numbered else table.drop("event"))
    assert found["time_ns"].to_pylist() == [pytest.approx([-2, 3]), pytest.approx([140])]


def test_times_from_the_decay_keep_the_delay_and_those_on_a_clock_do_not_become_one():
    delays = np.array([140.0, 1, 35, 0.5, 400, 2, 90, 1, 7, 60])
    assert read(pairs(range(10), time_ns=delays))["time_ns"].to_pylist() == [[t, t] for t in delays]
    for spacing in (80, 1e6):
        clock = pairs(range(10), time_ns=spacing * np.arange(10).repeat(2) + np.resize([0, 3], 20))
        assert read(clock)["time_ns"].to_pylist() == [[0, 3]] * 10
    # These would look like times after the trigger, with every annihilation prompt.
    assert "time_ns" not in read(clock.append_column("trigger_kev", pa.array([100.0] * 20))).column_names


def test_a_table_with_the_events_clock_keeps_it_and_its_flags(tmp_path):
    clock, flags = [2**60 // 1000 + 1, 2**60 // 1000 + 7_000_003], [True, False]
    table = pairs([4, 9], time_ns=[-2.0, 3, 1500, 1600], time_ps=clock, pile_up=flags, trigger_kev=[50.0, 60])
    found = read(saved(tmp_path / "hits.csv", table), level="events")
    assert found["time_ns"].to_pylist() == [[-2, 3], [1500, 1600]]
    assert (found["time_ps"].to_pylist(), found["pile_up"].to_pylist()) == (clock, flags)
    assert "time_ns" not in read(table.drop("time_ns"), level="events").column_names


def test_a_row_of_lists_is_an_event(tmp_path):
    head = "#class tools::wcsv::ntuple\n#title steps\n#separator 44\n#vector_separator 59\n"
    head += "#column int[] Copy No\n#column double[] Energy in bar\n#column double[] t\n"
    (tmp_path / "nt.csv").write_text(head + "20;21,0.34;0.171,0.2;0.3\n,,\n90,0.511,77\n")
    found = read(tmp_path / "nt.csv", columns=["energy=Energy in bar:MeV", "crystal=copy no", "time=t:ns"])
    assert found.select(["event", "crystal"]).to_pydict() == {"event": [0, 2], "crystal": [[20, 21], [90]]}
    assert sums(found) == [511, 511]
    assert found["time_ns"][1].as_py() == [77]
    with pytest.raises(psloc.InputError, match="only one total_kev for each row"):
        read(
            pa.table({"event": [0], "bar": [[20, 21]], "total_kev": [511]}), columns=["energy=total_kev", "crystal=bar"]
        )


@pytest.mark.parametrize("events", [2, 300])
def test_tables_pasted_together_are_never_summed(events):
    first, second = pairs(range(events)), pairs(range(events), crystal=[20, 170] * events)
    pasted = pa.concat_tables([first, second])
    with pytest.raises(psloc.InputError, match=r"--layout separate-runs.*--same-run"):
        read(pasted)
    assert sums(read(pasted, layout="separate-runs")) == [1022] * 2 * events
    assert sums(read(pasted, same_run=True)) == [2044] * events

    clock = 1e5 * np.arange(events).repeat(2)
    for name, values, expected in [
        ("time_ns", np.append(clock, clock + 1e9), [1022] * 2 * events),
        ("trigger_kev", np.repeat([40.0, 70.0], 2 * events), [1022] * 2 * events),
        ("time_ns", np.append(clock, clock + 1), [2044] * events),
    ]:
        assert sums(read(pasted.append_column(name, pa.array(values)))) == expected
    with pytest.raises(psloc.InputError, match="start again"):
        read(pa.concat_tables([pairs(range(events), time_ns=clock)] * 2))


def test_the_order_of_one_runs_rows_does_not_matter():
    crystals = np.random.default_rng(1).permuted(np.tile(np.arange(-1, 6), (200, 1)), axis=1)[:, :3].ravel()
    table = pa.table({"event": np.arange(200).repeat(3), "crystal": crystals, "energy_kev": np.full(600, 300.0)})
    film_first = np.argsort(crystals >= 0, kind="stable")
    for order in (film_first, np.argsort(crystals, kind="stable"), np.random.default_rng(2).permutation(600)):
        assert read(table.take(order)).equals(read(table))


def test_text_pasted_with_its_header(tmp_path):
    path = saved(tmp_path / "hits.csv", pairs(range(3)))
    path.write_text(path.read_text() * 2)
    with pytest.raises(psloc.InputError, match="header more than once"):
        read(path)


def test_rounded_event_numbers_are_refused():
    numbers = 2**24 - 50 + np.arange(200)
    for rounded in (numbers.astype(np.float32), numbers.astype(np.float32).astype(float)):
        with pytest.raises(psloc.InputError, match="rounded, as by float32"):
            read(pairs(rounded))
    with pytest.raises(psloc.InputError, match="six printed digits"):
        read(pairs([float(f"{number:g}") for number in range(999_900, 1_000_400)]))
    assert len(read(pairs(numbers.astype(float)))) == len(read(pairs(np.arange(200, dtype=np.float32)))) == 200


def test_each_run_gets_its_own_truth():
    table = pairs([0, 1, 0, 1], run=[0, 0, 1, 1])
    # Event 2 of run 0 has no hits, and its number is one that run 1's events move to.
    truth = pa.table({"run": [0, 0, 0, 1, 1], "event": [0, 1, 2, 0, 1], "true_x_mm": [1.0, 2, 9, 3, 4]})
    truth = truth.append_column("true_y_mm", truth["true_x_mm"]).append_column("true_z_mm", truth["true_x_mm"])

    def true_x(given):
        return read(table, truth=given)["true_x_mm"].to_pylist()

    first, second = truth.slice(0, 3), truth.slice(3)
    assert true_x(truth) == true_x([second, first]) == true_x([first.drop("run"), second.drop("run")]) == [1, 2, 3, 4]
    assert (true_x(first), true_x(second)) == ([1, 2, None, None], [None, None, 3, 4])
    with pytest.raises(psloc.InputError, match="does not say which"):
        true_x(first.drop("run"))
    own = {f"true_{axis}_mm": [1.0, 2, 3, 4] for axis in "xyz"}
    assert read(pairs([0, 1, 0, 1], run=[0, 0, 1, 1], **own))["true_x_mm"].to_pylist() == [1, 2, 3, 4]


def test_runs_whose_clocks_overlap_stay_apart_and_threads_merge(tmp_path):
    one = pairs(range(20), time_ns=1e5 * np.arange(20)).drop("event")
    other = pairs(range(20), time_ns=1e5 * np.arange(20) + 1, crystal=[20, 170] * 20).drop("event")

    def labelled(name):
        return pa.concat_tables([one, other]).append_column(name, pa.array([0] * 40 + [1] * 40))

    apart = read(labelled("run"))
    assert sums(apart) == sums(read([one, other], layout="separate-runs")) == [1022] * 40
    assert (np.diff(column(apart, "time_ps")) > 0).all()
    with pytest.raises(psloc.InputError, match=r"overlap.*separate-runs.*--same-run"):
        read([one, other])
    threads = [saved(tmp_path / f"run_nt_hits_t{n}.csv", table) for n, table in enumerate((one, other))]
    for merged in (read(labelled("thread")), read(threads), read([one, other], same_run=True)):
        assert sums(merged) == [2044] * 20
    assert read([one.slice(0, 11), one.slice(11)]).equals(read(one))


def test_times_that_separate_nothing():
    with pytest.raises(psloc.InputError, match="nothing separates the events"):
        read(pairs(range(50), time_ns=np.linspace(0, 3, 50)).drop("event"))


def test_offsets_move_only_what_collides():
    groups = {"even": np.arange(0, 10, 2), "odd": np.arange(1, 10, 2), "none": np.arange(0), "again": np.arange(4, 7)}
    assert offsets(groups, Tally()) == {"even": 0, "odd": 0, "none": 0, "again": 6}


def test_a_rare_faulty_row_is_dropped_and_counted():
    energy = np.full(400, 511.0)
    energy[[0, 2, 4]] = np.nan, -0.4, -200
    found = read(pairs(range(200), energy_kev=energy))
    assert sums(found) == [511] * 3 + [1022] * 197
    assert sorted(dropped(found).values()) == [1, 2]


def test_columns_separated_by_blanks(tmp_path):
    (tmp_path / "hits.txt").write_text("Run 4, at night\n# event  crystal energy_kev\n  1  5 511.5\n\n 1\t7   100\r\n")
    assert read(tmp_path / "hits.txt")["energy_kev"].to_pylist() == [[511.5, 100]]
    (tmp_path / "adc.txt").write_text("  12  700     0\n 340   81  4000\n")
    assert psloc.info(tmp_path / "adc.txt")["tables"] == {"amplitudes": 2}


def test_two_hits_in_a_row_are_both_read():
    table = pa.table({"E1": [0.5, 0.3], "E2": [0.4, 0.2], "bar1": [10, 11], "bar2": [150, 151]})
    found = read(table, columns=["energy=E1:MeV", "crystal=bar1"], level="events")
    assert (found["crystal"].to_pylist(), sums(found)) == ([[10, 150], [11, 151]], [900, 500])


def test_an_unknown_layout():
    with pytest.raises(psloc.InputError, match="unknown layout 'gate'"):
        read(pairs([0]), layout="gate")


def test_what_a_decay_releases():
    assert released_kev(F18) == pytest.approx(1656, abs=1)
    assert released_kev(PointSource(nuclide="Na22")) == pytest.approx(2843, abs=1)
    assert released_kev(None) == pytest.approx(4403, abs=1)
    assert released_kev(PointSource(nuclide="Co60")) == pytest.approx(2823, abs=1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"energy_kev": [511e3]}, "unit is wrong"),
        ({"energy_kev": [0.511]}, "are these MeV"),
        ({"energy_kev": [1022.0]}, "F18 gives at most 1,656"),
        ({"time_ns": [0, 2e9] * 100}, "too far apart in time.* 2 s"),
    ],
)
def test_many_impossible_events_refuse_the_import(changes, cause):
    with pytest.raises(psloc.InputError, match=cause):
        read(pairs(range(100), **changes), source="F18")


def test_a_rare_impossible_event_is_dropped_and_counted():
    energy, time = np.full(200, 511.0), np.zeros(200)
    energy[4], energy[10], time[21] = 1e300, 40_000, 3e9
    found = read(pairs(range(100), energy_kev=energy, time_ns=time))
    assert sorted(set(range(100)) - set(column(found, "event"))) == [2, 5, 10]
    assert list(dropped(found).values()) == [2, 1]


def test_real_events_and_their_pile_up_pass(deposits, events, aerogel_events):
    busy = psloc.digitize(deposits, activity_bq=1e7, seed=3)
    for table, level in ((deposits, "deposits"), (events, "events"), (busy, "events"), (aerogel_events, "events")):
        source = PointSource(nuclide="Na22") if table is aerogel_events else F18
        assert sum(map(len, physical_events(table.to_batches(), level, KAPAE, source, Tally()))) == len(table)
