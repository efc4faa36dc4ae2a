"""What a detector or a phantom is made of, in words."""

import math
from collections.abc import Iterable, Iterator, Sequence

from psloc.geometry.shapes import Region
from psloc.physics.materials import matter_name
from psloc.setup.arrays import Array
from psloc.setup.detector import Detector
from psloc.setup.readout import Readout

# Of a longer list, only so many are named.
_MOST_LISTED = 12


def becquerels(bq: float) -> str:
    power = min(max(int(math.log10(bq) // 3), 0), 3)
    return f"{bq / 1000**power:.4g} {('', 'k', 'M', 'G')[power]}Bq"


def material_of(region: Region) -> str:
    return matter_name(region.material) or region.material


def _times(sizes: Iterable[float]) -> str:
    return " × ".join(f"{size:g}" for size in sizes)


def _at(centre_mm: Sequence[float]) -> str:
    return "at ({:g}, {:g}, {:g}) mm".format(*centre_mm)


def _listed(label: str, texts: Sequence[str]) -> Iterator[tuple[str, str]]:
    for number, text in enumerate(texts[:_MOST_LISTED], 1):
        yield f"{label} {number}", text
    if len(texts) > _MOST_LISTED:
        yield "", f"and {len(texts) - _MOST_LISTED} more"


def _array(array: Array) -> str:
    words = [array.in_words()]
    if math.prod(array.blocks) > 1:
        words.append(f"{_times(array.blocks)} blocks of {_times(array.count)}")
    elif math.prod(array.count) > 1:
        words.append(f"{_times(array.count)} to a module")
    if array.filler not in (None, "air"):
        words.append(f"in {array.filler}")
    words.append(("the first " if array.ring > 1 else "") + _at(array.centre_mm))
    return ", ".join(words + ([f"turned by {array.angle_deg:g}°"] if array.angle_deg else []))


def _region(region: Region) -> str:
    words = [f"voxels of {region.file}" if region.file else region.shape]
    if (size := region.extent_mm).any():
        hole = f", ⌀{region.inner_diameter_mm:g} inside" if region.inner_diameter_mm else ""
        sizes = {"sphere": f"⌀{size[0]:g}", "cylinder": f"⌀{_times(size[1:])}"}.get(region.shape, _times(size))
        words = [f"{'tube' if hole else region.shape} of {material_of(region)}", f"{sizes} mm{hole}"]
    words.append(_at(region.centre_mm))
    if bq := region.activity_bq or region.activity_bq_per_ml:
        words.append(becquerels(bq) + ("" if region.activity_bq else "/ml"))
    if region.positronium:
        words += [f"{key} {value:g}" for key, value in region.positronium.model_dump().items()]
    return ", ".join(words)


def regions_in_words(label: str, regions: Sequence[Region]) -> Iterator[tuple[str, str]]:
    return _listed(label, [_region(region) for region in regions])


def _readout(readout: Readout) -> str:
    sigmas = {axis: mm for axis, mm in zip("xyz", readout.sigmas_mm, strict=True) if math.isfinite(mm)}
    words = [f"{readout.energy_fwhm:.1%} FWHM", f"σ of {readout.time_sigma_ns:g} ns"]
    words += [f"{mm:g} mm along {axis}" for axis, mm in sigmas.items()]
    words.append(f"a sum for each {readout.sum}")
    if readout.threshold_kev:
        words.append(f"threshold {readout.threshold_kev:g} keV")
    if readout.window_kev:
        words.append("window {:g} to {:g} keV".format(*readout.window_kev))
    if readout.coincidence_ns:
        words.append(f"coincidence window {readout.coincidence_ns:g} ns")
    return ", ".join(words)


def parts_in_words(detector: Detector) -> Iterator[tuple[str, str]]:
    """A label and a text for each array, solid and kind of readout, and for the trigger."""
    yield from _listed("array", [_array(array) for array in detector.arrays])
    yield from regions_in_words("solid", detector.solids)
    if any(thickness_mm := detector.aerogel.thickness_mm):
        yield "aerogel", "{:g} mm towards −z, and {:g} mm towards +z".format(*thickness_mm)
    readouts = [_readout(readout) for readout in detector.readouts]
    yield from _listed("readout of array", readouts) if len(set(readouts)) > 1 else [("readout", readouts[0])]
    trigger = detector.trigger
    sizes = _times((trigger.side_mm, trigger.side_mm, trigger.thickness_mm))
    film = f" of {sizes} mm, over {trigger.threshold_kev:g} keV"
    yield "trigger", trigger.kind + (film if detector.film_half_mm else "")
