import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_torch():
    """No graph is left from another test, and two processes do not fill each other's cores."""
    torch.compiler.reset()
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
