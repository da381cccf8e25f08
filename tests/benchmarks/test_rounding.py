import torch

from benchmarks.rounding import SumsInFp32, measure


def test_an_emulated_product_is_rounded_once():
    ones = torch.ones(1, 1001, dtype=torch.bfloat16)
    with SumsInFp32():
        product = ones @ ones.T
    assert product.dtype == torch.bfloat16 and product.item() == 1000


def test_both_cells_are_rounded_a_little_and_differently(trained):
    errors = measure(trained("soft-attention"), images=4)
    assert errors["fp32 cell"] != errors["bf16 cell"]
    assert all(0 < error < 0.05 for each in errors.values() for error in each.values())
