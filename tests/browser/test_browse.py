"""The checkpoint browser in JupyterLab. The tests share one notebook, whose second cell holds the widget."""

import random

import pytest
from editing import Editor
from playwright.sync_api import expect
from widget_input import retype

pytestmark = pytest.mark.browser

SETUP = """%load_ext hndl
import collections, gc, os, socket, time, huggingface_hub, ipywidgets, PIL.Image, timm, torch, transformers
from timm.models._hub import save_for_hf
from torch import nn
from hndl import Registry
from hndl.notebook import browse

gc.freeze()
small = {"channels": (8, 16, 32, 64), "stem_width": 4}
save_for_hf(timm.create_model("resnet10t", **small), "resnet", model_args=small, safe_serialization=True)
sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 48}
transformers.BertModel(transformers.BertConfig(vocab_size=7, **sizes)).save_pretrained("bert")
with open("bert/vocab.txt", "w") as file:
    file.write("[PAD]\\n[UNK]\\n[CLS]\\n[SEP]\\n[MASK]\\na\\ncat")
PIL.Image.radial_gradient("L").save("photo.png")
PIL.Image.radial_gradient("L").resize((2000, 1900)).convert("RGB").save("scan.tif")

def mine():
    while os.path.exists("hold"):
        time.sleep(0.02)
    relu = nn.ReLU()
    layers = {"stem": nn.Conv2d(3, 4, 3, 2), "relu": relu, "<img src=x>": nn.Conv2d(4, 6, 3, 2), "again": relu}
    return nn.Sequential(collections.OrderedDict(layers, pool=nn.AvgPool2d(2)))

def deep():
    return nn.Sequential(nn.Linear(2, 2), *(nn.Identity() for _ in range(1999)))

torch.save(deep().state_dict(), "deep.pth")
torch.save(mine().state_dict(), "mine.pth")
known = Registry.builtins()
known.pretrained_provider("mine", mine, {"peaks": lambda model, x: model(x).amax((2, 3))})
known.pretrained_provider("deep", deep)
"""
SHAPES = """
ports = backbone.plan.inputs
free = {"B": 2, "T": 5}
given = {p.name: torch.ones([free.get(n, n) for n in p.shape], dtype=getattr(torch, p.dtype)) for p in ports}
results = backbone(**given)
answer = [list(t.shape) for t in (results.values() if isinstance(results, dict) else [results])]
del backbone
"""
JOIN = "import threading; [t.join() for t in threading.enumerate() if t.name == 'hndl-browse']"


class Page:
    def __init__(self, lab):
        self.lab, self.root = lab, lab.cell(1).locator(".hndl-live")
        self.cell, self.error = self.root.locator(".hndl-cell"), self.root.locator(".hndl-error:visible")

    def click(self, name, **options):
        self.root.get_by_role("button", name=name).first.click(**options)

    def type(self, label, text):
        retype(self.root.get_by_label(label, exact=True), text)

    def press_until_idle(self, target):
        """A click so slow that the kernel answers the box that it leaves before the button is released."""
        target.hover()
        self.lab.page.mouse.down()
        self.ask(f"{JOIN}; answer = None")
        self.lab.page.mouse.up()

    def inserted(self):
        """The text of the cell that Insert adds, which is then deleted."""
        expect(Editor(self.lab.cell(2)).line(1)).to_contain_text("%%hndl backbone")
        text = Editor(self.lab.cell(2)).text
        self.lab.page.evaluate("jupyterapp.shell.currentWidget.model.sharedModel.deleteCell(2)")
        return text

    def enter(self, label, text):
        self.type(label, text)
        self.lab.page.keyboard.press("Enter")

    def settle(self):
        expect(self.root).to_have_attribute("aria-busy", "false")

    def open(self, name):
        self.click("Files")
        self.root.locator(".hndl-places").get_by_role("button", name=name).click()
        self.settle()

    def row(self, path):
        return self.root.get_by_role("treeitem").filter(has=self.lab.page.get_by_label(path, exact=True))

    def pick(self, *paths):
        for path in paths:
            self.row(path).get_by_role("checkbox").click()
        self.settle()
        return [self.row(path).locator(".hndl-shape").inner_text() for path in paths]

    def read(self, name):
        chip = self.root.locator(".hndl-results").get_by_role("button", name=name)
        chip.click()
        expect(chip).to_have_attribute("aria-pressed", "true")
        expect(self.root.locator("[aria-selected=true]")).to_have_count(0)
        return [chip.locator("span").inner_text()]

    def ask(self, code):
        """The text of `answer`, after the kernel has run this."""
        reply = self.lab.page.evaluate(
            """async code => {
                const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
                return (await kernel.requestExecute({ code, user_expressions: { answer: "answer" } }).done).content;
            }""",
            code,
        )
        assert reply["status"] == "ok", reply
        return reply["user_expressions"]["answer"]["data"]["text/plain"]

    def check_by_running(self, shapes):
        self.root.locator(".hndl-insert").click()
        expect(Editor(self.lab.cell(2)).line(1)).to_contain_text("%%hndl backbone")
        assert Editor(self.lab.cell(2)).text == self.cell.inner_text()
        self.lab.run(2)
        assert self.ask(SHAPES) == f"[{', '.join(shapes)}]".replace("B", "2").replace("T", "5")
        self.lab.command("notebook:delete-cell")


@pytest.fixture(scope="module")
def page(lab):
    lab.open("browse.ipynb", [SETUP, "widget = browse(registry=known)\nwidget"])
    lab.run(0)
    lab.run(1)
    return Page(lab)


def test_timm(page):
    page.open("resnet/")
    page.enter("Input size", "64x96")
    page.settle()
    shapes = page.pick("layer1", "layer3")
    assert shapes == ["[B, 8, 16, 24]", "[B, 32, 4, 6]"]
    page.check_by_running(shapes)
    page.root.locator("input[type=file]").set_input_files(page.lab.folder / "photo.png")
    expect(page.root.get_by_alt_text("norm")).to_have_count(2)
    assert page.root.get_by_alt_text("norm").evaluate_all("all => all.map(one => one.naturalWidth)") == [24, 6]
    page.check_by_running(page.read("pooled"))
    page.click("Pick the stages")
    expect(page.cell).to_contain_text('layers=("layer1", "layer2", "layer3", "layer4")')


def test_a_size_that_was_only_typed_applies_before_the_click(page):
    page.click("Clear")
    page.type("Input size", "32")
    page.click("Pick the stages")
    page.root.locator(".hndl-insert").click()
    assert page.inserted().startswith("%%hndl backbone -i B,3,32,32 -o layer1 -o layer2 -o layer3 -o layer4\n")

    page.type("Input size", "64x96")  # a size that has been traced, so the chips are redrawn during the click
    page.press_until_idle(page.root.get_by_role("button", name="logits"))
    expect(page.cell).to_contain_text('output="logits"')
    expect(page.cell).to_contain_text("-i B,3,64,96")


def test_a_size_that_is_refused_stops_the_click_after_it(page):
    page.type("Input size", "3, 4, 9, 9")
    page.press_until_idle(page.root.locator(".hndl-insert"))
    expect(page.root.locator(".hndl-insert")).to_have_text("Not inserted")
    expect(page.error).to_contain_text("[B, 3, 4, 9, 9]")
    expect(page.root.get_by_label("Input size")).to_have_value("3, 64, 96")
    assert page.lab.page.locator(".jp-Cell").count() == 2


def test_a_picture_too_large_for_one_message_is_previewed_whole(page):
    assert (page.lab.folder / "scan.tif").stat().st_size > 10 * 2**20
    page.ask(f"{JOIN}; widget.output = 'logits'")  # clears the earlier preview
    classes = page.root.locator(".hndl-tokens > span")
    expect(classes).to_have_count(0)
    page.root.locator("input[type=file]").set_input_files(page.lab.folder / "scan.tif")
    expect(classes.first).to_have_text("largest")
    best = "sent = widget._painting; index = int(widget.preview('scan.tif')['logits'].argmax())"
    name = page.ask(f"{best}; answer = timm.data.ImageNetInfo().index_to_description(index)")
    expect(classes.nth(1)).to_contain_text(name[1:-1])
    assert page.ask("answer = sent == widget._painting") == "True"


def test_random_actions_beside_a_running_cell_apply_in_their_order(page):
    chance = random.Random(1)
    stages = ["layer1", "layer2", "layer3", "layer4"]
    page.click("Pick the stages")
    page.settle()
    size, layers, wanted = "64,96", set(stages), []

    (hold := page.lab.folder / "hold").touch()
    page.lab.page.evaluate(
        "() => { jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({ code: 'mine();' }) }"
    )
    for _ in range(3):
        for action in chance.sample(["size", "untick", "untick"], 3):
            if action == "size":
                size = "32,32" if size == "64,96" else "64,96"
                page.type("Input size", size)
            else:
                path = chance.choice(stages[:2])
                page.row(path).get_by_role("checkbox").click()
                layers ^= {path}
        page.root.locator(".hndl-insert").click()
        wanted.append(f"%%hndl backbone -i B,3,{size} {' '.join(f'-o {path}' for path in sorted(layers))}")
    hold.unlink()

    expect(page.lab.page.locator(".jp-Cell")).to_have_count(5)
    assert [page.inserted().split("\n")[0] for _ in wanted] == wanted[::-1]  # each went just below the widget


def test_a_source_that_was_only_typed_is_opened_before_the_click(page):
    page.type("Source", "./mine.pth")
    page.root.locator(".hndl-insert").click()
    assert '"./mine.pth"' in page.inserted()


def test_a_search_that_hangs_can_be_cancelled(page):
    page.ask("""silent = socket.create_server(("127.0.0.1", 0))
endpoint = huggingface_hub.constants.ENDPOINT
huggingface_hub.constants.ENDPOINT = answer = f"http://127.0.0.1:{silent.getsockname()[1]}" """)
    page.enter("Source", "small cats")
    searching = page.root.get_by_role("status").filter(has_text="Searching the Hub")
    searching.get_by_role("button", name="Cancel").click()
    expect(searching).to_have_count(0)
    page.ask(f"silent.close(); {JOIN}; huggingface_hub.constants.ENDPOINT = endpoint")
    expect(page.root.locator(".hndl-places")).to_contain_text("press Enter")
    expect(page.error).to_have_count(0)


def test_transformers(page):
    page.enter("Source", "bert")
    page.settle()
    page.enter("Search layers", "dropout")
    expect(page.row("encoder.layer.0.attention.self.dropout")).to_contain_text("never runs")
    page.enter("Search layers", "linear 0")
    shapes = page.pick("encoder.layer.0.attention.self.key", "encoder.layer.0.intermediate.dense")
    assert shapes == ["[B, T, 32]", "[B, T, 48]"]
    page.check_by_running(shapes)
    page.enter("Text to preview", "a cat")
    expect(page.root.locator(".hndl-tokens").first.locator("span")).to_have_text(["[CLS]", "a", "cat", "[SEP]"])
    page.type("Text to preview", "cat")
    page.pick("encoder.layer.0.attention.self.key")
    expect(page.root.locator(".hndl-tokens span")).to_have_text(["[CLS]", "cat", "[SEP]"])
    page.check_by_running(page.read("pooled"))


def test_ports_attention_maps_adapters_and_options(page):
    page.click("token_type_ids")
    expect(page.cell).to_contain_text("token_type_ids=")
    page.click("Attention map of block 0")
    expect(page.cell).to_contain_text("attention_maps=")
    page.settle()
    page.check_by_running(["[B, 4, T, T]"])

    page.open("resnet/")
    page.enter("Input size", "64x96")
    page.enter("Input channels", "1")
    page.enter("LoRA rank", "2")
    page.enter("Option", "output_stride=8")
    expect(page.cell).to_contain_text('options={"output_stride": 8}')
    expect(page.cell).to_contain_text("in_channels=1")
    expect(page.cell).to_contain_text("lora=2")
    shapes = page.pick("layer4")
    assert shapes == ["[B, 64, 8, 12]"]
    page.check_by_running(shapes)

    page.enter("Option", "output_strid=16")
    expect(page.error).to_contain_text("output_stride")
    page.root.get_by_title("Remove this option").click()
    expect(page.row("layer4").locator(".hndl-shape")).to_have_text("[B, 64, 2, 3]")


def test_a_provider(page):
    page.open("mine.pth")
    expect(page.row("relu")).to_contain_text("runs twice")
    page.pick("relu")
    expect(page.row("pool").get_by_role("checkbox")).to_be_disabled()
    page.click("Clear")
    page.check_by_running(page.pick("stem", "<img src=x>"))
    assert page.root.locator("img").count() == 0
    page.check_by_running(page.read("peaks"))
    assert page.ask("answer = widget.readout; widget.layers = ['pool']") == "'peaks'"
    expect(page.row("pool").get_by_role("checkbox")).to_be_checked()


def test_2000_modules_by_scrolling_and_by_keyboard(page):
    page.open("deep.pth")
    page.root.locator(".hndl-tree").evaluate("tree => { tree.scrollTop = tree.scrollHeight }")
    page.pick("1999")
    page.row("1999").focus()
    for key in ("ArrowUp", "ArrowUp", "Space"):
        page.lab.page.keyboard.press(key)
    expect(page.cell).to_contain_text('layers=("1997", "1999")')
    assert page.root.get_by_role("treeitem").count() < 100


def test_failures_and_slow_work(page):
    page.enter("Source", "./mine.pth")
    page.settle()
    page.enter("Input size", "5, 9, 9")
    expect(page.error).to_contain_text("cannot take the input [B, 5, 9, 9]")
    page.pick("stem")
    expect(page.error).to_have_count(0)

    (hold := page.lab.folder / "hold").touch()
    page.enter("Source", "mine.pth")
    expect(page.root.get_by_role("status").first).to_contain_text("Reading mine.pth")
    page.open("bert/")
    hold.unlink()
    assert page.ask(f"{JOIN}; answer = widget.source") == "'bert'"
    expect(page.cell).to_contain_text('"bert"')


def test_running_again_leaks_nothing_and_the_saved_notebook_shows_the_choice(page):
    count = """gc.collect(); answer = len(ipywidgets.widgets.widget._instances), sum(
        type(thing) is nn.Sequential and hasattr(thing, "stem") for thing in gc.get_objects())"""
    cell = 'widget = browse("mine.pth", known)\nwidget.layers = "stem"\nwidget.preview("photo.png")\nwidget'
    page.lab.page.evaluate(
        "text => jupyterapp.shell.currentWidget.content.widgets[1].model.sharedModel.setSource(text)", cell
    )
    page.lab.run(1)
    once = page.ask(count)
    page.lab.page.evaluate(
        """async code => {
            const { content, sessionContext } = jupyterapp.shell.currentWidget;
            const again = () => sessionContext.session.kernel.requestExecute({ code }, true, { cellId }).done;
            const cellId = content.widgets[1].model.id;
            await Promise.all(Array.from({ length: 49 }, again));
        }""",
        f"{cell};",
    )
    page.lab.run(1)
    assert page.ask(count) == once and once.endswith(", 1)")
    page.pick("<img src=x>")
    page.lab.command("docmanager:save")
    page.lab.page.evaluate("jupyterapp.serviceManager.contents.copy('browse.ipynb', '')")
    page.lab.read("browse-Copy1.ipynb")
    expect(page.lab.cell(1).locator(".hndl-saved .hndl-chosen")).to_contain_text(["stem", "<img src=x>"])
