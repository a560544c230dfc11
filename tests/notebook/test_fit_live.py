"""`fit`'s live output, in a real kernel."""

from jupyter_client.manager import start_new_kernel

SETUP = """
import time, torch
from hndl.torch import fit

model = torch.nn.Linear(4, 2)
x = torch.randn(64, 4)
data = (x, x[:, :2].argmax(1))

def slow(output, target):
    time.sleep(0.02)
    return torch.nn.functional.cross_entropy(output, target)
"""


def test_curves_grow_in_one_output_and_an_interruption_returns_the_run(tmp_path):
    manager, client = start_new_kernel(cwd=str(tmp_path))

    def outputs_of(code, interrupt_after=None):
        outputs = []

        def collect(message):
            if message["msg_type"] not in ("status", "execute_input"):
                outputs.append((message["msg_type"], message["content"]))
                if len(outputs) == interrupt_after:
                    manager.interrupt_kernel()

        assert client.execute_interactive(code, output_hook=collect, timeout=120)["content"]["status"] == "ok", outputs
        return outputs

    try:
        outputs_of(SETUP)
        live = outputs_of("run = fit(model, data, data, loss=slow, epochs=10_000)", interrupt_after=3)
        ending_in_fit = outputs_of("fit(model, data, data, loss=slow, resume=run)")
        [(_, later)] = outputs_of("run")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)

    assert [kind for kind, _ in live] == ["display_data", *["update_display_data"] * (len(live) - 1)]
    assert len({content["transient"]["display_id"] for _, content in live}) == 1
    running, last = (content["data"] for _, content in (live[2], live[-1]))
    assert "of 10,000" in running["text/plain"] and 'class="hndl-progress"' in running["text/html"]
    assert last["text/plain"].startswith("Interrupted in epoch") and "validation loss" in last["text/plain"]
    assert "<svg" in last["text/html"] and "<img" in last["text/html"] and "<script" not in last["text/html"]
    assert later["data"] == last
    assert [kind for kind, _ in ending_in_fit].count("display_data") == 1
    assert "execute_result" not in [kind for kind, _ in ending_in_fit]
