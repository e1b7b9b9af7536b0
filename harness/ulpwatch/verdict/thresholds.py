"""Every number that decides a verdict, each with its reason. Errors are in ULP."""

from __future__ import annotations

from dataclasses import dataclass, replace

# --- Floors ---------------------------------------------------------------------------------------


@dataclass(frozen=True)
class Floors:
    """The errors that never fail and never regress, since honest kernels differ by that much.

    Attributes:
        rms: With `max` and `peak`, the least limits that an output can fail on.
        regressed_rms: With `regressed_peak` and `bias_shift`, the least that it can regress on.
        stress: The least `peak` that can regress on inputs of unusual magnitude.
    """

    rms: float
    max: float
    peak: float
    regressed_rms: float
    regressed_peak: float
    bias_shift: float
    stress: float


#: An fp32 kernel accumulates in its own type, so the order of a sum alone moves it by many ULP.
WIDE = Floors(
    rms=16, max=256, peak=128, regressed_rms=2, regressed_peak=32, bias_shift=1, stress=1024
)
#: An fp16 or bf16 kernel should accumulate in fp32 and round once, which gives an rms of 0.29.
NARROW = Floors(
    rms=1, max=32, peak=8, regressed_rms=0.4, regressed_peak=2, bias_shift=0.1, stress=32
)
#: A whole fp8 value is only 4 to 16 ULP, so a wrong element has to show sooner.
FP8 = replace(NARROW, max=4, peak=2, regressed_peak=1)


def floors_for(dtype: str) -> Floors:
    if dtype.startswith("float8"):
        return FP8
    return WIDE if dtype in ("float32", "float64", "complex64", "complex128") else NARROW


#: A figure comes from a sample, so a difference counts only at this many standard errors. Chance
#: gets that far about once in 30,000 comparisons.
SIGMAS = 4.0

# --- When a call is wrong -------------------------------------------------------------------------

#: The rms that a kernel may have, as a multiple of plain PyTorch's. A sequential sum has about
#: three times the error of PyTorch's cascade.
PLAIN_FACTOR = 4.0
#: The same for an exact kernel that rounds its inputs once more. That is already a lenient model.
REROUNDED_FACTOR = 1.25
#: The same for an exact backward with rounded saves, as a real one also rounds what it computes.
NARROW_SAVES_FACTOR = 2.0
#: `peak` and `max` each rest on one element, so they scatter far more than `rms` does.
PEAK_FACTOR, MAX_FACTOR = 8.0, 16.0
#: How far one channel and one element may pass `approximate`, which is a mean over all of them.
CHANNEL_FACTOR, ELEMENT_FACTOR = 2.0, 10.0
#: With fewer elements than this, a channel's rms is too unsteady to be judged.
CHANNEL_ELEMENTS = 32
#: An error this many times the derived budget is no rounding error, and is tracked as a share too.
FAR_BEYOND = 16
#: A variant may have this many times the error that the ordinary call passes with. Otherwise an op
#: near its limit would fail on whichever of its hundred variants is the least lucky.
ORDINARY_FACTOR = 2.0
#: A sequential sum of n terms is off by about √n / 8 ULP, which is a quarter of the floor here.
LONG_SUM = 1024
#: The unit for large softmax scores, as a share of their epsilon. With less, PyTorch's fused
#: attention is wrong. With much more, a gradient that is half as large again is right.
SCORE_SHARE = 1 / 6
#: A shortcut's bound on a ratio is kept only up to this. An error of twice the limit is then
#: `RATIO_GROWTH` times any bound, so no bound hides it.
CLEARED = 0.8
#: An elementwise op that has lost half of its digits is wrong if that is this many times what the
#: reference's own roundings could cause. A few random roundings show only their typical size.
HIDDEN_FACTOR = 64
#: Student's t between the draws of a random op. Over 24, chance passes it once in twenty million.
T_LIMIT = 8.0
#: A random op's gradient may miss its own slope by this share, as the step is not infinitesimal.
SLOPE_SHARE = 0.02
#: That step, as a share of the input's rms. It must stand well above the type's own rounding.
WIDE_STEP, NARROW_STEP = 2.0**-8, 2.0**-4
#: A benchmark is only kept from timing garbage. It may be off by this many times √epsilon, which
#: is half of its digits, and by this share at the most, since a result of zeros is off by 1.
BENCHMARK_FACTOR, BENCHMARK_MOST = 4, 0.5

#: A call with no reference is made again on inputs that move by their epsilon, and by this share at
#: the least, since an fp32 op may round to tf32 or bf16 inside.
LEAST_NUDGE = 2.0**-13
#: Two such calls agree if they differ by no more than this many times what that moves the answer.
AGREEMENT_FACTOR = 4.0

# --- Sampling -------------------------------------------------------------------------------------

#: Errors are clipped at this quantile for the rms, which a few that cancel would otherwise decide.
CLIP = 0.99
#: Errors past this many times the clipping level are faults, and must not pass for noise.
STEEPEST_TAIL = 4
#: Sampling explains at most this share of a figure, or a handful of elements could never be wrong.
MOST_DOUBT = 0.5
#: With fewer elements than this, clipping cuts off hardly any, so the rms of one call is unsteady.
STEADY_ELEMENTS = 256
#: Fewer values than this cannot show their own scatter.
FEWEST_FOR_SCATTER = 8

# --- What the reference leaves undetermined -------------------------------------------------------

#: The rms relative error of one rounding, as a share of the dtype's epsilon.
ONE_ROUNDING = 0.21
#: An element sits on a jump if a perturbation moves it by this share of its size and its tensor's,
#: and by this many times the perturbation. A smooth function moves it by far less than either.
JUMP, SMOOTH = 1e-3, 16
#: An element is a zero if it is below this share of its tensor's size, where fp64 has only noise,
#: and if a perturbation moves it by this share of itself, as it does noise.
FP64_NOISE, NULL_SPREAD = 1e-12, 0.01
#: Whole numbers were masks or labels if moving them makes this share of an output jump.
MASK_JUMPS = 0.1
#: What holds for more than this share of a tensor is its normal state, and no accident.
MOSTLY = 0.5
#: A sum may overflow its accumulator on the way to a result that is this many times below the top.
HEADROOM = 256
#: Within this many units of the largest number, rounding may give either that number or Inf.
BRINK = 2
#: Two values that are this many epsilons apart are tied, as each may have been rounded once.
TIED_ROUNDINGS = 2
#: Two honest results for one value are at most this many epsilons apart, after a few operations.
ROUNDINGS_APART = 4
#: A jump has only two sides if its moves' variance is this close to the most that they could have.
#: If under this share of a tensor's jumps are so, the rest only look it by chance.
TWO_VALUED, TWO_VALUED_SHARE = 1e-6, 0.9
#: A value within this share of a jump's height from one side is that side.
NEAR_A_SIDE = 0.02
#: An approximation within this many units of a jump has only taken its other side.
OTHER_SIDE = 4
#: A few elements may meet two kinks at once, and so have further right values. A tensor is wrong
#: if this share of those on a kink, and at least this many, have none of the known ones.
KINK_SHARE, FEWEST_ON_KINKS = 0.25, 4

# --- When a part has regressed --------------------------------------------------------------------

#: One further rounding multiplies the rms by √2 at most, and truncating doubles it.
GROWTH = 1.5
#: A shift in the bias must be this share of the rms, or it is lost in the error that was there.
BIAS_SHARE = 1 / 3
#: `peak` rests on one element, so two equally good kernels can differ by 2 or 3 times.
PEAK_GROWTH = 4.0
#: On inputs of unusual magnitude, honest formulas differ by an order of magnitude.
STRESS_GROWTH = 32.0
#: The error of a variant rests on one call, so it has to grow this much as well as pass its limit.
RATIO_GROWTH = 2.5
#: An earlier release called a derived input right up to this ratio.
EARLIER_RIGHT_RATIO = 4.0
#: An approximation's error is its design and hardly scatters, so a smaller rise already counts.
APPROXIMATION_GROWTH, CHANNEL_GROWTH = 1.3, 1.5
#: Past this rms an output has hardly a right digit, so a change in its error means nothing.
GARBAGE_WIDE, GARBAGE_NARROW = 2.0**20, 2.0**5
#: Allocators round sizes up, so peak memory must grow by this factor and by this many bytes.
MEMORY_GROWTH, MEMORY_FLOOR = 1.1, 2**18
#: Two fp64 evaluations of one reference agree to this share, whatever the order of their sums.
SAME_REFERENCE = 1e-9
#: A reference that moves by less than this share has only been rounded in another way.
MOVED_REFERENCE = 1e-4

# --- The assertions of a pytest test --------------------------------------------------------------

#: A test that fails on a derived input is wrong only with an error above this share of its values.
#: Any other type gets the widest.
TEST_ERROR_LIMITS = {"float64": 1e-7, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
#: That error must have grown so much, too. It may rest on one number, and neither side is true.
TEST_RATIO_GROWTH = 8.0
#: An assertion has no known truth, so a change of rounding on either side moves its error.
ASSERTION_GROWTH = 3.0
#: Its largest error rests on one element, so that has to grow much further.
ASSERTION_PEAK_GROWTH = 100.0
#: A tolerance follows the size of the values, so it has been widened only past this factor.
WIDENED_TOLERANCE = 1.5
#: With n elements, its growth and its floor are both multiplied by 1 + this / √n.
ASSERTION_SCATTER = 7.0
#: Up to this many elements, values below 1 may be what cancellation left of larger ones.
FEW_ELEMENTS = 32
#: Values within this many times their own difference say nothing of the scale of the work.
RESIDUAL_FACTOR = 8.0
#: A side has other values once one of them has moved by this share of its rms.
MOVED_SIDE = 0.05
#: How many roundings of an assertion's type never count. Narrow types get `NARROW_ROUNDINGS`.
ROUNDINGS = {"float64": 4096.0, "float32": 32.0}
NARROW_ROUNDINGS = 1.25
#: A side of fp32 whose values all end in this many more zero bits has a floor of fewer roundings.
LOST_BITS, LOST_BITS_FLOOR = 5, 4.0
#: The bias of a truncation counts from this many roundings. Truncating 6 bits gives 16 to 32.
BIAS_FLOOR = 12.0
