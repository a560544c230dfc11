"""Use published checkpoints for their own tasks, through HNDL and through their libraries, and compare the results.

The photograph comes with scikit-learn. The speech is a LibriVox recording, in Debian's `pocketsphinx-testdata`.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import sentence_transformers
import soundfile
import timm
import torch
import transformers
from PIL import Image

from hndl.torch import Model, network, preprocess

PHOTO = Path(str(files("sklearn.datasets.images") / "china.jpg"))
SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox/sense_and_sensibility_01_austen_64kb-0880.wav")
QUESTION = "How many people live in Berlin?"
PASSAGES = [
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
    "Berlin is well known for its museums.",
]
TOLERANCE = 1e-4
"""The largest difference that counts as the same result, as a share of the largest value."""


class Outcome(NamedTuple):
    ours: torch.Tensor
    theirs: torch.Tensor
    answer: str
    """What our result means, in words."""

    @property
    def difference(self) -> float:
        if self.ours.shape != self.theirs.shape:
            return torch.inf
        return float((self.ours - self.theirs).abs().max() / self.theirs.abs().max())


def _text_model(repo: str, arguments: str, more_inputs: str = "", outputs: str = "") -> Model:
    flags = f"-i ids=B,T:int64 -i mask=B,T:bool {more_inputs}" + "".join(f" -o {name}" for name in outputs.split())
    targets = f"{', '.join(outputs.split())} = " if outputs else ""
    return network(f'# hndl: {flags}\n{targets}pretrained(ids, "hf://{repo}", mask=mask, {arguments})', device="cpu")


def _reference(kind: str, repo: str) -> Any:
    return getattr(transformers, f"AutoModel{kind}").from_pretrained(repo, dtype=torch.float32)


def _tokenized(repo: str, *texts: list[str]) -> tuple[Any, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    return tokenizer, tokenizer(*texts, padding=len(texts[0]) > 1, return_tensors="pt")


def embed(repo: str) -> Outcome:
    texts = [QUESTION, *PASSAGES, " ".join(PASSAGES * 20)]  # the last is longer than any of them takes
    model = _text_model(repo, 'output="sentence"')
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "1 text had to be cut")
        ours = model(**preprocess(model, texts))
    theirs = sentence_transformers.SentenceTransformer(repo, device="cpu").encode(texts, convert_to_tensor=True)
    return Outcome(ours, theirs, f"passage {int((ours[1:3] @ ours[0]).argmax())} is nearest")


def rerank(repo: str) -> Outcome:
    pairs = [(QUESTION, passage) for passage in PASSAGES]
    model = _text_model(repo, 'token_type_ids=segments, output="logits"', "-i segments=B,T:int64")
    ours = model(**preprocess(model, pairs))[:, 0]
    theirs = sentence_transformers.CrossEncoder(repo, device="cpu").predict(pairs, convert_to_tensor=True)
    return Outcome(ours, theirs, " and ".join(f"{score:.1f}" for score in ours))


def continue_text(repo: str) -> Outcome:
    texts = ["The president of the United"]
    model = _text_model(repo, 'output="logits"')
    ours = model(**preprocess(model, texts))
    tokenizer, inputs = _tokenized(repo, texts)
    return Outcome(
        ours, _reference("ForCausalLM", repo)(**inputs).logits, tokenizer.decode(ours[0, -1].argmax()).strip()
    )


def _greedily(model: Model, inputs: dict[str, torch.Tensor], start: list[int], end: int) -> torch.Tensor:
    so_far = torch.tensor([start])
    while so_far[0, -1] != end and so_far.shape[1] < 40:
        so_far = torch.cat([so_far, model(**inputs, so_far=so_far)[:, -1:].argmax(-1)], 1)
    return so_far


def translate(repo: str) -> Outcome:
    texts = ["translate English to German: The house is wonderful."]
    model = _text_model(repo, 'decoder_input_ids=so_far, output="logits"', "-i so_far=B,U:int64")
    given = preprocess(model, texts)
    tokenizer, inputs = _tokenized(repo, texts)
    so_far = _greedily(model, given, [tokenizer.pad_token_id], tokenizer.eos_token_id)
    theirs = _reference("ForSeq2SeqLM", repo)(**inputs, decoder_input_ids=so_far).logits
    return Outcome(model(**given, so_far=so_far), theirs, tokenizer.decode(so_far[0], skip_special_tokens=True))


def tag(repo: str) -> Outcome:
    texts = ["Berlin is in Germany"]
    model = _text_model(repo, 'output="logits"')
    ours = model(**preprocess(model, texts))
    reference = _reference("ForTokenClassification", repo)
    tags = [reference.config.id2label[index] for index in ours[0, 1:-1].argmax(-1).tolist()]
    return Outcome(ours, reference(**_tokenized(repo, texts)[1]).logits, " ".join(tags))


def judge(repo: str) -> Outcome:
    texts = ["Wonderful.", "A dull film that never seems to end."]
    model = _text_model(repo, 'output="logits"')
    ours = model(**preprocess(model, texts))
    reference = _reference("ForSequenceClassification", repo)
    labels = [reference.config.id2label[index] for index in ours.argmax(-1).tolist()]
    return Outcome(ours, reference(**_tokenized(repo, texts)[1]).logits, " ".join(labels))


def answer(repo: str) -> Outcome:
    model = _text_model(repo, 'outputs=("start_logits", "end_logits")', outputs="start end")
    given = preprocess(model, [(QUESTION, PASSAGES[0])])
    ours = model(**given)
    tokenizer, inputs = _tokenized(repo, [QUESTION], PASSAGES[:1])
    theirs = _reference("ForQuestionAnswering", repo)(inputs["input_ids"], inputs["attention_mask"])
    span = given["ids"][0, ours["start"].argmax() : ours["end"].argmax() + 1]
    return Outcome(torch.cat([*ours.values()]), torch.cat([*theirs.values()]), tokenizer.decode(span).replace(" ", ""))


def _on_photo(repo: str, output: str, more: str = "", shape: tuple[int | str, ...] | None = None) -> torch.Tensor:
    model = network(f'pretrained("hf://{repo}", output="{output}", {more})', shape, device="cpu")
    return model(**preprocess(model, PHOTO))


def _pixels(repo: str) -> Any:
    return transformers.AutoImageProcessor.from_pretrained(repo)(Image.open(PHOTO), return_tensors="pt")


def classify_with_timm(repo: str) -> Outcome:
    ours = _on_photo(repo, "logits")
    reference = timm.create_model(f"hf-hub:{repo}", pretrained=True).eval()
    x = timm.data.create_transform(**timm.data.resolve_data_config(model=reference))(Image.open(PHOTO))
    return Outcome(ours, reference(x[None]), timm.data.ImageNetInfo().index_to_description(int(ours.argmax())))


def classify(repo: str) -> Outcome:
    ours = _on_photo(repo, "logits")
    reference = _reference("ForImageClassification", repo)
    return Outcome(ours, reference(**_pixels(repo)).logits, reference.config.id2label[int(ours.argmax())])


def describe(repo: str) -> Outcome:
    ours = _on_photo(repo, "pooled", "native_size=False")
    return Outcome(ours, _reference("", repo)(**_pixels(repo)).pooler_output, f"{ours.shape[1]} features")


def detect(repo: str) -> Outcome:
    call = f'scores, boxes = pretrained("hf://{repo}", outputs=("logits", "pred_boxes"))'
    model = network(call, None, {"scores": None, "boxes": None}, device="cpu")
    ours = model(**preprocess(model, PHOTO))
    reference = _reference("ForObjectDetection", repo)
    theirs = reference(**_pixels(repo))
    surest = int(ours["scores"][0].softmax(-1)[:, :-1].amax(0).argmax())  # the last class is "no object"
    both = torch.cat([theirs.logits, theirs.pred_boxes], -1)
    return Outcome(torch.cat([*ours.values()], -1), both, reference.config.id2label[surest])


def _heard(repo: str) -> tuple[Any, Any]:
    processor = transformers.AutoProcessor.from_pretrained(repo)
    samples, rate = soundfile.read(SPEECH, dtype="float32")
    return processor, processor(samples, sampling_rate=rate, return_tensors="pt")


def transcribe(repo: str) -> Outcome:
    call = f'pretrained(mel, "hf://{repo}", decoder_input_ids=so_far, output="logits")'
    model = network(call, {"mel": None, "so_far": None}, device="cpu")
    given = preprocess(model, SPEECH)
    processor, inputs = _heard(repo)
    tokenizer = processor.tokenizer
    start = tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"])
    so_far = _greedily(model, given, start, tokenizer.eos_token_id)
    theirs = _reference("ForSpeechSeq2Seq", repo)(**inputs, decoder_input_ids=so_far).logits
    return Outcome(model(**given, so_far=so_far), theirs, tokenizer.decode(so_far[0], skip_special_tokens=True).strip())


def spell(repo: str) -> Outcome:
    model = network(f'pretrained("hf://{repo}", output="logits")', ("B", soundfile.info(SPEECH).frames), device="cpu")
    ours = model(**preprocess(model, SPEECH))
    processor, inputs = _heard(repo)
    return Outcome(ours, _reference("ForCTC", repo)(**inputs).logits, processor.batch_decode(ours.argmax(-1))[0])


TASKS: dict[str, Callable[[str], Outcome]] = {
    "sentence-transformers/all-MiniLM-L6-v2": embed,
    "sentence-transformers/all-mpnet-base-v2": embed,
    "intfloat/e5-small-v2": embed,
    "cross-encoder/ms-marco-MiniLM-L6-v2": rerank,
    "distilbert/distilgpt2": continue_text,
    "google-t5/t5-small": translate,
    "dslim/bert-base-NER": tag,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": judge,
    "distilbert/distilbert-base-cased-distilled-squad": answer,
    "timm/resnet50.a1_in1k": classify_with_timm,
    "google/vit-base-patch16-224": classify,
    "facebook/dinov2-small": describe,
    "facebook/detr-resnet-50": detect,
    "openai/whisper-tiny": transcribe,
    "facebook/wav2vec2-base-960h": spell,
}
NEED_SPEECH = (transcribe, spell)


@torch.no_grad()
def outcome_of(repo: str) -> Outcome:
    return TASKS[repo](repo)


def main() -> int:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    passed = True
    for repo in sys.argv[1:] or TASKS:
        if TASKS[repo] in NEED_SPEECH and not SPEECH.exists():
            print(f"{repo:60}skipped: it needs the package pocketsphinx-testdata")
            continue
        outcome = outcome_of(repo)
        is_same = outcome.difference <= TOLERANCE
        print(f"{repo:60}{outcome.difference:8.1e}  {outcome.answer}{'' if is_same else '  DIFFERS'}", flush=True)
        passed &= is_same
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
