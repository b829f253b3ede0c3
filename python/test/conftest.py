import pytest
import torch


@pytest.fixture(autouse=True)
def inference():
    """Seeds each test, and turns gradients off unless it turns them on."""
    torch.manual_seed(0)
    torch.set_num_threads(1)  # Spinning threads make tiny models slow on a busy machine.
    with torch.no_grad():
        yield


@pytest.fixture
def torch_calls():
    """Gives the names of the operators that PyTorch itself runs for a call."""

    def record(call):
        with torch.autograd.profiler.profile() as profile:
            call()
        return {event.name.removeprefix("aten::") for event in profile.function_events}

    return record
