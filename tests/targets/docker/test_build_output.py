import pytest

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.targets.docker.build import follow_build


def test_a_failure_shows_its_step_and_last_output_without_credentials():
    notes, reporter = [], Reporter()
    reporter.note = notes.append
    printed = [
        "Step 1/3 : RUN true",
        "earlier output\n",
        "Step 2/3 : ARG A",
        "Step 3/3 : RUN make",
        " ---> Running in 1234\n",
        *(f"line {number}\n" for number in range(5000)),
        "\x1b[91mcannot get https://me:hun",
        "ter2@example.org/a\n\x1b[0m",
    ]
    failure = {"error": "The command '/bin/bash -ec make' returned a non-zero code: 2"}
    with pytest.raises(StackbuildError) as raised:
        follow_build([*({"stream": text} for text in printed), failure], reporter)
    assert notes == ["Step 1/3 : RUN true", "Step 3/3 : RUN make"]
    assert raised.value.message.splitlines() == [
        "Docker's build failed. Step 3/3 : RUN make",
        *(f"  line {number}" for number in range(4982, 5000)),
        "  cannot get https://example.org/a",
        "  It returned a non-zero code: 2",
    ]
