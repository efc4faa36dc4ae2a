"""The logarithm, sine, cosine and arctangent in float32, as plain arithmetic that serves lanes too."""

from psloc.kernels.jit import inline
from psloc.kernels.lanes import as_float, float_bits, floor, from_bits, where


@inline
def log(x: float) -> float:
    """ln x, from the exponent and the series of 2·atanh on a mantissa between √½ and √2."""
    exponent = (float_bits(x) - 0x3F3504F3) >> 23
    mantissa = from_bits(float_bits(x) - (exponent << 23))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    return 0.69314718 * as_float(exponent) + s * (2.0 + s2 * (2 / 3 + s2 * (2 / 5 + s2 * (2 / 7))))


@inline
def on_circle(fraction: float) -> tuple[float, float]:
    """The cosine and sine of 2π(`fraction` − ½), from the series of the half angle."""
    half = 3.14159265 * (fraction - 0.5)
    h2 = half * half
    sine = half * (1.0 - h2 * (1 / 6 - h2 * (1 / 120 - h2 * (1 / 5040 - h2 * (1 / 362880 - h2 * (1 / 39916800))))))
    cosine = 1.0 - h2 * (1 / 2 - h2 * (1 / 24 - h2 * (1 / 720 - h2 * (1 / 40320 - h2 * (1 / 3678000)))))
    return 1.0 - 2.0 * sine * sine, 2.0 * sine * cosine


@inline
def turned_by(turns: float) -> tuple[float, float]:
    """The cosine and sine of any number of turns."""
    return on_circle(turns - floor(turns + 0.5) + 0.5)


@inline
def turns_of(x: float, y: float) -> float:
    """The angle of a point in turns, from −½ to ½, to 4 × 10⁻⁷. The series is a least-squares fit to atan."""
    t = min(abs(x), abs(y)) / max(max(abs(x), abs(y)), 1e-20)
    t2 = t * t
    last_terms = 0.0307543 - t2 * (0.01841878 - t2 * (0.00826804 - t2 * 0.00182478))
    angle = t * (0.15915088 - t2 * (0.05292988 - t2 * last_terms))
    angle = where(abs(y) > abs(x), 0.25 - angle, angle)
    angle = where(x < 0.0, 0.5 - angle, angle)
    return where(y < 0.0, -angle, angle)
