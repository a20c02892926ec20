"""Every rule against PyTorch's own samples of its operator: values and gradients, with and without a batch.

GRADPACK_OPINFO_SAMPLES sets how many samples of each are drawn.
"""

import os
import random

import numpy as np
import pytest
import torch

from exporter.lowering import registry
from simulator.contract.graph import ancestors
from simulator.runtimes.ort import open_session
from tests.lowering.harness import check, check_on_noise
from tests.lowering.opinfo import check_sample, samples

SAMPLES = int(os.environ.get("GRADPACK_OPINFO_SAMPLES", "1"))

TORCH = """
    abs neg sign sqrt rsqrt exp exp2 expm1 log log1p log2 log10 reciprocal floor ceil round trunc frac sin cos tan
    sinh cosh tanh asin acos atan asinh acosh atanh atan2 hypot erf erfc lgamma digamma sigmoid logit square add sub
    rsub mul div.no_rounding_mode div.floor_rounding div.trunc_rounding floor_divide remainder fmod pow maximum
    minimum fmax fmin clamp clamp_min clamp_max lerp addcmul addcdiv xlogy logaddexp nan_to_num eq ne lt le gt ge
    isnan isinf isfinite logical_and logical_or logical_xor logical_not where masked_fill any all sum mean amax amin
    max.reduction_with_dim max.reduction_no_dim min.reduction_with_dim argmax argmin var std var_mean std_mean
    logsumexp prod cumsum cumprod logcumsumexp linalg.vector_norm dist sort topk softmax log_softmax view reshape
    permute transpose t squeeze unsqueeze flatten expand repeat tile select split chunk unbind cat stack flip roll
    tril triu diagonal diag_embed trace unfold constant_pad_nd slice_scatter select_scatter gather scatter
    scatter_add index_select index_add index_copy index_put __getitem__ take_along_dim mm addmm bmm baddbmm mv addmv
    dot outer matmul einsum tensordot linalg.cholesky linalg.solve_triangular
"""
FUNCTIONAL = """
    relu relu6 leaky_relu elu celu selu gelu silu mish softplus softsign softshrink hardshrink hardtanh hardsigmoid
    hardswish logsigmoid tanhshrink threshold prelu glu softmin linear bilinear embedding normalize
    cosine_similarity pairwise_distance conv1d conv2d conv3d conv_transpose1d conv_transpose2d max_pool1d max_pool2d
    max_pool3d avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_max_pool2d unfold
    pixel_shuffle interpolate.nearest interpolate.bilinear pad.constant pad.reflect pad.replicate pad.circular
    layer_norm rms_norm group_norm batch_norm instance_norm local_response_norm mse_loss l1_loss huber_loss
    smooth_l1_loss nll_loss cross_entropy binary_cross_entropy binary_cross_entropy_with_logits kl_div
    poisson_nll_loss gaussian_nll_loss soft_margin_loss margin_ranking_loss hinge_embedding_loss
    cosine_embedding_loss triplet_margin_loss multilabel_soft_margin_loss
    multi_margin_loss
"""
OPERATORS = [*TORCH.split(), *(f"nn.functional.{name}" for name in FUNCTIONAL.split())]

NO_TIES = {
    "lgamma": "whole numbers below 1 are poles, where the gradient has no value to agree on",
    "digamma": "likewise",
    "topk": "PyTorch does not say which of equal values it picks",
    "nn.functional.nll_loss": "class weights that round to zero leave a mean of nothing",
    "linalg.cholesky": "a rounded matrix is not positive definite",
}
NO_BATCH = ["linalg.cholesky", "masked_fill", "index_add"]
NO_BATCH += [f"nn.functional.{name}" for name in ("multi_margin_loss", "gaussian_nll_loss", "bilinear")]
"""Some samples of these do not survive shuffling or vmap. test_losses.py gives each a batch."""
BATCH_IS_FIRST_DIMENSION = """
    group_norm batch_norm instance_norm pad.circular kl_div soft_margin_loss margin_ranking_loss
    triplet_margin_loss
"""
"""vmap would loop over these operators, or fold the batch into their channels."""
LEFT_OUT = {
    "index_put": lambda sample: sample.args[0][0].dtype == torch.bool,  # Its shape depends on the data.
    "nn.functional.embedding": lambda sample: {"max_norm", "sparse"} & set(sample.kwargs),  # Not supported.
    # The true gradient of these is zero, so both sides give only their rounding errors.
    "nn.functional.layer_norm": lambda sample: sample.input.shape == (1,),
    "nn.functional.normalize": lambda sample: sample.input.shape[:1] == (1,),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", OPERATORS)
def test_operator(name):
    usable = [sample for sample in samples(name) if not LEFT_OUT.get(name, lambda _: False)(sample)]
    random.Random(name).shuffle(usable)
    # Scalars and empty tensors come last, so that a short run still means something.
    usable.sort(key=lambda sample: isinstance(sample.input, torch.Tensor) and sample.input.numel() < 2)
    assert usable
    for sample in usable[:SAMPLES]:
        check_sample(name, sample, "static", rounded=name not in NO_TIES)
        if name.removeprefix("nn.functional.") in BATCH_IS_FIRST_DIMENSION.split():
            check_sample(name, sample, "rows" if sample.input.numel() > 1 else "static")
        else:
            check_sample(name, sample, "static" if name in NO_BATCH else "mapped")


def test_a_gradient_that_is_wrong_only_at_zero_is_caught(monkeypatch):
    monkeypatch.setitem(registry.USER_RULES, "aten.threshold_backward", lambda grad, x, limit: grad * (x >= limit))
    with pytest.raises(AssertionError, match="y1"):
        check_sample("nn.functional.relu", samples("nn.functional.relu")[-1], "static", rounded=True)


TINY = np.geomspace(1e-20, 0.99, 300)
WIDE = np.concatenate([TINY, np.linspace(1, 9, 300)])


@pytest.mark.parametrize(
    ("function", "values"),
    [
        *((function, [*-WIDE, *WIDE]) for function in (torch.expm1, torch.erf, torch.atan, torch.sinh, torch.asinh)),
        (torch.log1p, [*-TINY, *WIDE]),
        (torch.erfc, np.linspace(-4, 3, 300)),
        (torch.nn.functional.softplus, np.linspace(-60, 60, 300)),
        (lambda x: torch.polygamma(1, x), WIDE[150:]),
    ],
)
def test_approximations_keep_their_relative_accuracy(function, values):
    x = torch.tensor(values, dtype=torch.float32)
    model = check(function, lambda _: [x], [False], differentiate=[False])
    (found,) = open_session(model).run(None, {"x0": np.float32([[*x, 0]]), "rows": np.zeros((1, 1), np.float32)})
    np.testing.assert_allclose(found[0], function(x.double()), rtol=2e-6)


@pytest.mark.parametrize("target", ["portable", "standard"])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->bik", [(None, 2, 3), (None, 3, 4)]),
        ("bhid,bhjd->bhij", [(None, 2, 3, 4), (None, 2, 5, 4)]),
        ("bhi,hij->bhj", [(None, 6, 3), (6, 3, 4)]),
        ("bi,oij,bj->bo", [(None, 3), (2, 3, 4), (None, 4)]),
        ("hij,hjk->hik", [(6, 2, 3), (6, 3, 4)]),
    ],
)
def test_einsum(equation, shapes, target):
    check_on_noise(lambda *operands: torch.einsum(equation, *operands), *shapes, target=target)


@pytest.mark.parametrize("shapes", [[(None, 5, 3), (3, 4)], [(None, 2, 5, 3), (2, 3, 4)]])
def test_the_gradient_of_an_expanded_weight_is_a_matrix_product(shapes):
    model = check_on_noise(lambda x, weight: x @ weight.expand(len(x), *weight.shape), *shapes)
    needed, _ = ancestors(model.graph, ["y2"])
    assert "MatMul" in {node.op_type for node in needed}
    assert len(shapes[1]) > 2 or "ReduceSum" not in {node.op_type for node in needed}
