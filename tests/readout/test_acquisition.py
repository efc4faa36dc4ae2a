"""An engine joined to a digitiser."""

import pickle

import pyarrow as pa

import psloc
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.readout.acquisition import ANALYSED_DECAYS, Acquisition
from psloc.readout.timeline import Activity

EXPERIMENT = Experiment.of("kapae", "Na22")


def test_it_gives_the_events_of_simulate_and_digitize():
    decays, acquisition = ANALYSED_DECAYS + 3000, Acquisition(Engine(EXPERIMENT, 4), seed=5)
    chunks = list(acquisition.each(lambda events: events, range(decays), 2, "Testing"))
    assert len(chunks) == 2
    assert pa.Table.from_batches(chunks).equals(psloc.digitize(psloc.simulate("Na22", decays, seed=4), seed=5))


def test_copies_that_a_worker_receives_share_one_running_engine():
    acquisition = Acquisition(Engine(EXPERIMENT, 4), activity=Activity(1e5))
    events = acquisition(range(2048))
    first, second = (pickle.loads(pickle.dumps(acquisition)) for _ in range(2))
    assert first(range(2048)).equals(events)
    assert first.engine.started() is second.engine.started()
