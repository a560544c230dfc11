"""The editor's comm in a real kernel, beside a running cell."""

import uuid

import pytest
from jupyter_client.manager import start_new_kernel

CELL = "%%hndl model -i B,4\nlinear(8)"
TRAINING = """
import os, random, threading, time, torch
import matplotlib.pyplot as plt

def train(wait):
    torch.manual_seed(0); random.seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout())
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(20):
        optimizer.zero_grad(); model(torch.randn(8, 4)).sum().mul(random.random()).backward(); optimizer.step()
        while wait and not os.path.exists(f"step{step // 5}"):
            time.sleep(0.005)
    return model[0].weight

expected = train(False)
plt.plot([1, 2])
print("started", flush=True)
same = torch.equal(train(True), expected)
thread = threading.Thread(target=print, args=("from a thread",)); thread.start(); thread.join()
print("same", same, "figures", len(plt.get_fignums()))
"""


class Kernel:
    def __init__(self, client):
        self.client = client
        self.seen = []
        self.comms = {main: uuid.uuid4().hex for main in (False, True)}  # one for each shell, as the extension has
        request = client.session.msg("create_subshell_request", {})
        client.control_channel.send(request)
        self.subshell = client.get_control_msg(timeout=60)["content"]["subshell_id"]

    def until(self, wanted):
        while True:
            self.seen.append(message := self.client.get_iopub_msg(timeout=120))
            if wanted(message):
                return message

    def finish(self, identifier):
        """The messages that a request has caused by its end."""

        def caused(message):
            return message["parent_header"].get("msg_id") == identifier

        self.until(lambda message: caused(message) and message["content"].get("execution_state") == "idle")
        return [message for message in self.seen if caused(message)]

    def run(self, code):
        return self.finish(self.client.execute(code))

    def send(self, kind, main=False, **content):
        message = self.client.session.msg(kind, {"comm_id": self.comms[main], **content})
        message["header"]["subshell_id"] = None if main else self.subshell
        self.client.shell_channel.send(message)
        caused = self.finish(message["header"]["msg_id"])
        return next((m["content"]["data"] for m in caused if m["msg_type"] == "comm_msg"), None)

    def analyze(self, text, patient=False):
        return self.send("comm_msg", patient, data={"kind": "analyze", "before": text, "patient": patient})


def printed(messages):
    return "".join(message["content"]["text"] for message in messages if message["msg_type"] == "stream")


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    manager, client = start_new_kernel(cwd=str(tmp_path))
    yield Kernel(client)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_requests_leave_no_trace_and_do_not_disturb_a_training_cell(kernel, tmp_path):
    assert kernel.send("comm_open", target_name="hndl.editor", data={}) is None
    kernel.run("%load_ext hndl")
    for main in (False, True):
        assert kernel.send("comm_open", main, target_name="hndl.editor", data={}) == {"protocol": 1}

    assert kernel.analyze(CELL) == {"pending": ["loading PyTorch"]}
    assert printed(kernel.run("import sys; print('torch' in sys.modules)")) == "False\n"
    assert kernel.analyze(CELL, patient=True)["hints"][0]["value"] == "[B, 8]"
    assert "fault" in kernel.send("comm_msg", data={"kind": "analyze", "before": 7})
    assert printed(kernel.run("print(len(In), 'model' in globals())")) == "4 False\n"
    assert kernel.analyze(CELL, patient=True)["pending"] == []  # the last reply before the cell is the main shell's

    training = kernel.client.execute(TRAINING)
    kernel.until(lambda message: "started" in message["content"].get("text", ""))
    for step in range(4):
        text = f'{CELL}\nlinear({step + 1}, init={{"weight": normal()}})'
        assert kernel.analyze(text)["hints"][-1]["value"] == f"[B, {step + 1}]"
        assert kernel.until(lambda message: message["msg_type"] == "status")["content"]["execution_state"] == "busy"
        (tmp_path / f"step{step}").touch()
    assert printed(kernel.finish(training)) == "started\nfrom a thread\nsame True figures 1\n"


def test_the_kernel_stays_busy_during_the_cell_that_loads_the_extension(kernel):
    kernel.client.execute("%load_ext hndl\nimport time; print('started', flush=True); time.sleep(600)")
    kernel.until(lambda message: "started" in message["content"].get("text", ""))
    assert kernel.send("comm_open", target_name="hndl.editor", data={}) == {"protocol": 1}
    assert kernel.until(lambda message: message["msg_type"] == "status")["content"]["execution_state"] == "busy"
