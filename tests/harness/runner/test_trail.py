from ulpwatch.protocol.common import Seen
from ulpwatch.reach import UNSEEN, Reach
from ulpwatch.runner.trail import Trail


def test_a_result_whose_engine_was_lost_keeps_its_kernels_and_may_have_read_anything():
    reached = {}
    trail = Trail(lambda seen: Reach(kernels=seen.kernels), reached, begin=lambda: None)
    trail.add(Seen(kernels=("torch.ops.pkg.norm",)))
    trail.add(None)
    trail.lay_to(("norm", "eager"))
    trail.lay_to(("next", "eager"))
    assert list(reached.values()) == [Reach((), (UNSEEN,), ("torch.ops.pkg.norm",)), Reach()]
