import pytest
import torch

from hndl import HNDLError, resolve
from hndl.torch import network
from tests.operators.basic_support import assert_agree, check_refusal, padded_batch, refusal, repaired

SEQUENCE = ("B", "T", 4)
MASKED = {"x": SEQUENCE, "mask": ("B", "T")}
POOLS = {
    "mean": lambda x: x.mean(1),
    "max": lambda x: x.max(1).values,
    "first": lambda x: x[:, 0],
    "last": lambda x: x[:, -1],
}


def masked(source, device, dtype="bool"):
    return network(source, MASKED, input_dtype={"mask": dtype}, device=device)


def test_embedding(device):
    model = network("embedding(10, 4)", ("B", "T"), input_dtype="int64", device=device)
    assert model[0].weight.shape == (10, 4)
    assert_agree(model, lambda ids: model[0].weight[ids], torch.randint(10, (3, 8), device=device))


@pytest.mark.parametrize(("wrong", "remedy"), [(10, "num_embeddings at least 11"), (-100, "pad with a valid id")])
def test_embedding_names_an_id_that_it_lacks(wrong, remedy):
    model = network("embedding(10, 4)", ("B", "T"), input_dtype="int64", device="cpu")
    with pytest.raises(IndexError, match=f"(?s)ids 0 to 9, but gets the id {wrong}.*{remedy}"):
        model(torch.tensor([[3, wrong]]))


@pytest.mark.parametrize("mode", POOLS)
def test_pooling(mode, device):
    model = network(f"pool_tokens({mode!r})", SEQUENCE, device=device)
    assert_agree(model, POOLS[mode], torch.randn(3, 5, 4, device=device))


@pytest.mark.parametrize(("mode", "expected"), [("last", 2), ("mean", 1), ("first", 0), ("max", 2)])
def test_pooling_does_not_read_padding(mode, expected):
    x, mask = torch.arange(6.0)[None, :, None].expand(1, 6, 4), torch.tensor([[1, 1, 1, 0, 0, 0]])
    assert masked(f"pool_tokens({mode!r}, mask=mask)", "cpu", "int64")(x, mask).tolist() == [[expected] * 4]


@pytest.mark.parametrize("filler", [torch.nan, torch.inf, 1e6])
@pytest.mark.parametrize("mode", POOLS)
def test_masked_pooling_equals_unpadded_pooling(mode, filler, device):
    def unpadded(x, mask):
        rows = [row[None, flags] for row, flags in zip(x, mask)]
        return torch.cat([POOLS[mode](row) if row.numel() else row.sum(1) for row in rows])

    assert_agree(masked(f"pool_tokens({mode!r}, mask=mask)", device), unpadded, *padded_batch(4, device, filler))


@pytest.mark.parametrize("dtype", ["int64", "float32"])
@pytest.mark.parametrize("call", ["pool_tokens(", "pos_embed(9, ", "lstm(3, ", "gru(3, "])
def test_any_positive_value_marks_a_token(call, dtype):
    (x, mask), source = padded_batch(4, "cpu", 7.0), f"{call}mask=mask)"
    plain, numeric = masked(source, "cpu"), masked(source, "cpu", dtype)
    numeric.load_state_dict(plain.state_dict())
    numbers = mask * torch.tensor([2, 1, 5, 1, 3, 4], dtype=getattr(torch, dtype))
    assert torch.equal(numeric(x, numbers), plain(x, mask))


def test_a_long_mean_does_not_overflow_in_half_precision(device):
    model = masked("pool_tokens(mask=mask)", device).half()
    x, mask = torch.full((1, 3000, 4), 100.0, device=device).half(), torch.ones(1, 3000, device=device).bool()
    assert model(x, mask).tolist() == [[100] * 4]


def test_pos_embed(device):
    model = network("pos_embed(6)", SEQUENCE, device=device)
    assert model.plan.conditions == ("T <= 6",) and not model.plan.nodes[0].probed
    for length in (1, 4, 6):
        assert_agree(model, lambda x: x + model[0].weight[: x.shape[1]], torch.randn(2, length, 4, device=device))
    with pytest.raises(HNDLError, match="T <= 6"):
        model(torch.zeros(1, 7, 4, device=device))


def test_positions_are_counted_over_real_tokens(device):
    model, (x, mask) = masked('pos_embed(6, mask=mask, name="pos")', device), padded_batch(4, device)

    def unpadded(x, mask):
        return torch.cat([row[flags] + model["pos"].weight[: flags.sum()] for row, flags in zip(x, mask)])

    class RealTokens(torch.nn.ModuleList):
        def forward(self, x, mask):
            return self[0](x, mask)[mask]

    assert_agree(RealTokens([model]), unpadded, x, mask)
    assert torch.equal(model(x.nan_to_num(3), mask)[~mask], x.nan_to_num(3)[~mask])


def test_cls_token(device):
    model = network("cls_token()", SEQUENCE, device=device)
    assert model.plan.output_shape == ("B", "T+1", 4) and model[0].token.shape == (1, 1, 4)
    x = torch.randn(3, 5, 4, device=device)
    assert_agree(model, lambda x: torch.cat([model[0].token.repeat(3, 1, 1), x], 1), x)


def test_a_mask_is_lengthened_to_follow_cls_token():
    options = {"input_dtype": {"mask": "bool"}}
    check_refusal("cls_token(); pool_tokens(mask=mask)", MASKED, "E_CONSTRAINT", "pad(mask, 1, 0, value=1)", **options)
    source = repaired('h = cls_token(name="cls"); pool_tokens(h, "first", mask=mask)', MASKED, **options)
    model = masked(source, "cpu")
    assert torch.equal(model(*padded_batch(4, "cpu")), model["cls"].token[0].expand(7, 4))


def test_gather_token_takes_the_first_largest_id(device):
    model = network(
        "gather_token(x, ids)", {"x": SEQUENCE, "ids": ("B", "T")}, input_dtype={"ids": "int64"}, device=device
    )
    ids = torch.tensor([[5, 9, 0, 0], [9, 1, 2, 3], [1, 2, 9, 9]], device=device)
    assert_agree(model, lambda x, ids: x[[0, 1, 2], [1, 0, 2]], torch.randn(3, 4, 4, device=device), ids)


def test_sizes_are_inferred_backwards():
    plan = resolve("embedding(9); cls_token(); pos_embed(8); pool_tokens()", ("B", 5), ("B", 12), input_dtype="int64")
    assert plan.nodes[0].args["dim"] == 12
    plan = resolve("linear(); transpose(1, 2); cls_token()", ("B", 4, 3), ("B", 10, 4))
    assert plan.nodes[0].args["out_features"] == 9


def test_too_few_positions():
    assert str(refusal("cls_token()\npos_embed(16)", ("B", 16, 8))) == (
        "E_CONSTRAINT: pos_embed has positions for 16 tokens, but [B, 17, 8] has 17\n"
        "  2 | pos_embed(16)\n"
        "    |           ^^\n"
        "  note: the length goes 16 (input x) → 17 (cls_token, line 1)\n"
        "  help: raise max_len to 17\n"
        "  help: write pos_embed() to have max_len inferred"
    )
    assert repaired("pos_embed(16)", ("B", 20, 8)) == "pos_embed(20)"


@pytest.mark.parametrize(
    ("source", "shape", "code", "text"),
    [
        ("embedding(9, 4)", ("B", 5), "E_DTYPE", 'input_dtype="int64"'),
        ("embedding(9, embedding_dim=4)", ("B", 5), "E_ARGUMENT", "called dim"),
        ("pool_tokens()", ("B", 3, 8, 8), "E_CONSTRAINT", "global_avg_pool()"),
        ("pool_tokens()", ("B", 3), "E_CONSTRAINT", "leave pool_tokens out"),
        ('pool_tokens("cls")', SEQUENCE, "E_ARGUMENT", '"first"'),
        ("pool_tokens(x, mask)", MASKED, "E_BINDING", "mask="),
        ("cls_token()", ("B", 3, 8, 8), "E_CONSTRAINT", "patch_embed"),
        ("pos_embed(8)", ("B", 4, "D"), "E_CONSTRAINT", "free axis D"),
        ("pos_embed()", SEQUENCE, "E_CONSTRAINT", "pos_embed(1024)"),
    ],
)
def test_refusals(source, shape, code, text):
    check_refusal(source, shape, code, text)
