import random

import pytest

from support.reports import measured, recorded
from ulpwatch.project.config import ConfigError, load_config
from ulpwatch.project.shards import Shard, plan_shards


def shards_for(earlier, count):
    names = plan_shards(earlier, count)
    plan = {name: index for index, own in enumerate(names) for name in own}
    return [Shard(index, count, plan) for index in range(count)]


def files(**seconds):
    """Each has two functions of two tests, and takes so long in all."""
    return [
        recorded(f"test_{function}[{number}]", file=f"tests/{file}.py", seconds=total / 4)
        for file, total in seconds.items()
        for function in "xy"
        for number in range(2)
    ]


def test_files_stay_whole_and_the_benchmarks_count_against_their_shard():
    checks = [measured("norm", params={"size": size}, seconds=3) for size in (1, 2)]
    earlier = [*files(a=12, b=4, c=2), *checks]
    earlier.append(measured("speed", kind="benchmark", seconds=6))
    assert plan_shards(earlier, 3) == [["tests/b.py"], ["tests/a.py"], ["norm", "tests/c.py"]]


def test_checking_a_tests_calls_counts_towards_its_file():
    call = measured("ops.norm", params={"test": "tests/c.py::test_x[0]"}, seconds=9)
    earlier = [*files(a=5, b=4, c=1), call]
    assert plan_shards(earlier, 2) == [["tests/c.py"], ["tests/a.py", "tests/b.py"]]


def test_a_file_far_longer_than_a_share_is_split_by_function():
    assert plan_shards(files(a=20, b=10), 3) == [
        ["tests/a.py::test_x"],
        ["tests/a.py::test_y"],
        ["tests/b.py"],
    ]


@pytest.mark.parametrize("seed", range(20))
def test_every_case_is_in_one_shard_with_the_rest_of_its_function(seed):
    draw = random.Random(seed)
    earlier = files(**{name: draw.lognormvariate(0, 3) for name in "abcd"[: draw.randrange(5)]})
    shards = shards_for(earlier, draw.randint(2, 7))

    def place(case, kind="check"):
        [index] = [shard.index for shard in shards if shard.takes(case, kind)]
        return index

    for file in (f"tests/{name}.py" for name in ("a", "b", "new", "odd[1]")):
        place(file), place(f"{file}::TestNew::test_new"), place(f"{file}::test_x #2")
        assert place(f"{file}::test_x[0]") == place(f"{file}::test_x[new::[a/b]]")
    assert place("tests/new.py::test_x") == place("tests/new.py::test_y")
    assert place("norm") == place("norm[size=1]")
    assert place("norm", "benchmark") == place("speed[size=1]", "benchmark") == 0
    assert len({place(f"tests/test_{number}.py::test_x") for number in range(99)}) == len(shards)


@pytest.mark.parametrize("value", ["0", "65", "true", '"3"', "2.5"])
def test_a_count_that_cannot_be_is_refused(tmp_path, value):
    (tmp_path / "ulpwatch.toml").write_text(f'pytest = "tests"\nshards = {value}')
    with pytest.raises(ConfigError, match="shards must be"):
        load_config(tmp_path)


def test_files_under_a_folder_with_brackets_are_dealt_out_apart():
    earlier = files(**{"[id]/a": 5, "[id]/b": 4})
    assert plan_shards(earlier, 2) == [["tests/[id]/a.py"], ["tests/[id]/b.py"]]
