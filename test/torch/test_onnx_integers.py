"""What a model does to its ids gives PyTorch's result in a graph, over the whole int64 range."""

import pytest
import torch
from models import Around
from serving import REFUSAL, Served
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")

BIG = 3_000_000_007
OPERATIONS = [
    *("a.clamp(0, 99)", "a.clamp(min=-BIG)", "a.clamp_max(BIG)", "a.clip(b, b.abs())", "a.relu()"),
    *("a.clone().clamp_(0, BIG)", "a.minimum(b)", "a.maximum(b)", "torch.max(a, b)", "a.abs()"),
    *("a.sign()", "-a", "pairs.amax(1)", "pairs.amin((0, 1))", "pairs.max(1).values", "a.max()"),
    *("pairs.min(1, True).values", "a.min()", "a.sort().values", "pairs.topk(1).values"),
    *("a // 1000", "a // -7", "a // d", "BIG // d", "a.div(1000, rounding_mode='floor')"),
    *(
        "a.div(d, rounding_mode='trunc')",
        "a.divide(d, rounding_mode='floor')",
        "a.floor_divide(BIG)",
    ),
    *("a.clone().div_(7, rounding_mode='trunc')", "a % 1000", "a % -7", "a % d", "BIG % d"),
    *("a.fmod(1000)", "a.fmod(d)", "a.clone().remainder_(BIG)", "a % torch.tensor(97)"),
    *("a >> 33", "a << 20", "a >> n", "a << n", "a.bitwise_right_shift(n)", "1 << n"),
    *(
        "a.bitwise_left_shift(3)",
        "a.clone().__irshift__(5)",
        "a & 0xFFFFFFFF",
        "a ^ b",
        "a | b",
        "~a",
    ),
    *(
        "a * 2654435761",
        "a * b + a - b",
        "a ** 2",
        "a.square()",
        "3 ** n.abs()",
        "a.add(b, alpha=3)",
    ),
    *("pairs.sum(1)", "a.sum()", "a.cumsum(0)", "pairs.prod(1)", "(pairs * pairs).sum(-1, True)"),
    *(
        "a.int()",
        "a.short()",
        "a.to(torch.uint8)",
        "a.bool()",
        "a.float()",
        "a.double()",
        "a / 1000",
    ),
    *("(a >> 12).double().long()", "a.int() // 7", "a.int() % -5", "a.int() >> n.int()"),
    *("a.int() << n.int()", "a.int().clamp(-5, 5)", "a == b", "a < b", "a >= BIG", "a != BIG"),
    *("a.where(a > 0, b)", "a.masked_fill(a < 0, BIG)", "torch.isin(a, torch.tensor([BIG, 1]))"),
]


def results(_, a, b):
    # PyTorch itself traps if it divides the smallest int64 by -1.
    divisor = b.where((b != 0) & (b != -1), 3)
    names = {"a": a, "b": b, "d": divisor, "n": (b & 127) - 20, "pairs": torch.stack([a, b], 1)}
    return tuple(eval(text, globals(), names) for text in OPERATIONS)


def test_every_operation_is_exact(tmp_path):
    served = Served(Around(results), (torch.arange(1, 6), torch.arange(3, 8)), tmp_path, None)
    edges = [s * 2**bit + step for bit in range(64) for s in (1, -1) for step in (-1, 0, 1)]
    edges = torch.tensor([BIG, *(x for x in edges if -(2**63) <= x < 2**63)])
    random = torch.randint(-(2**63), 2**63 - 1, [2, 5000]) >> torch.randint(64, [2, 5000])
    requests = [torch.cartesian_prod(edges, edges).T.contiguous(), random]
    requests += [torch.randint(2**32, [2, 64]), torch.randint(-(2**32), 0, [2, 64])]
    for a, b in requests:
        pairs = zip(OPERATIONS, served(a, b), results(None, a, b), strict=True)
        assert [text for text, got, wanted in pairs if not torch.equal(got, wanted)] == []


@pytest.mark.parametrize("operation", [torch.floor_divide, torch.remainder])
def test_no_divisor_kills_the_server(operation, tmp_path):
    served = Served(
        Around(lambda _, a, b: operation(a, b)), (torch.ones(2).long(),) * 2, tmp_path, None
    )
    with pytest.raises(REFUSAL, match="divided by zero"):
        served(torch.tensor([4]), torch.tensor([0]))
    result = served(torch.tensor([-(2**63)]), torch.tensor([-1]))[0].item()
    assert result == (0 if operation is torch.remainder else -(2**63))


def test_a_negative_id_is_an_error_wherever_it_is_one_in_pytorch(tmp_path):
    def forward(self, *ids):
        weight = self.items.weight
        lookups = self.items(ids[0]), self.bags(ids[1][None]), weight.index_select(0, ids[2])
        sums = torch.zeros(9).index_add(0, ids[3], ids[3].float())
        return (
            *lookups,
            sums,
            nn.functional.one_hot(ids[0], 9),
            weight[:, 0].take_along_dim(ids[4], 0),
            weight[ids[5]],
        )

    model = Around(forward, items=nn.Embedding(9, 4), bags=nn.EmbeddingBag(9, 4))
    good, bad = torch.tensor([3, 8]), torch.tensor([3, -1])
    served = Served(model, (good,) * 6, tmp_path, precision={"*": None})
    served.assert_right(*[good] * 5, bad)
    for position in range(4):
        with pytest.raises(REFUSAL, match=r"index -1 is outside \[0, 9\)"):
            served(*(bad if i == position else good for i in range(6)))


def test_a_negative_count_of_repeats_is_an_error(tmp_path):
    model, values = Around(lambda _, x, n: x.repeat_interleave(n)), torch.arange(3.0)
    served = Served(model, (values, torch.tensor([1, 0, 3])), tmp_path, None)
    served.assert_right(values, torch.tensor([2, 1, 0]))
    with pytest.raises(REFUSAL, match="-1 is outside"):
        served(values, torch.tensor([2, -1, 2]))


def test_bags_and_sums_by_index_that_stay_on_pytorch_are_right(tmp_path):
    def forward(self, ids, offsets, factors):
        pooled = [self.bags[0](ids, offsets, factors), *(b(ids, offsets) for b in self.bags[1:])]
        sums, ones = torch.zeros(9, 4), torch.ones(ids.shape[0], 4)
        return *pooled, sums.index_add(0, ids, ones, alpha=2), sums.index_put([ids], ones, True)

    def request(*lengths):
        offsets = torch.tensor([0, *lengths]).cumsum(0)
        return torch.randint(9, [sum(lengths)]), offsets, torch.rand(sum(lengths)).round()

    options = [{"mode": "sum"}, {"padding_idx": 2}, {"mode": "max", "include_last_offset": True}]
    bags = nn.ModuleList(nn.EmbeddingBag(9, 4, **named) for named in options)
    served = Served(Around(forward, bags=bags), request(2, 0, 5), tmp_path, {"*": None})
    served.assert_right(*request(0, 1, 30, 0, 4))
    many = request(*[3] * 100_000)
    served.assert_right(*many)
