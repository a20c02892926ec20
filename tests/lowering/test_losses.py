"""Losses as users write them, distributions, and random numbers."""

import numpy as np
import pytest
import torch
from torch import distributions as d
from torch import nn
from torch.nn import functional

from tests.lowering.harness import check_on_noise
from tests.lowering.support import headed, verified

ROWS = (None, 3)


def choice(x):
    return x.detach().argmax(1)


def assigned(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def added_to_a_view(x, y):
    x = x * 2
    x[:, 1:].add_(y[:, :2])
    return x.t()[1:].t()


def masked(x, y):
    """Only the choice of `y` is sure to be finite."""
    return x.masked_fill(y < y.amax(1, keepdim=True), -torch.inf)


IDIOMS = {
    "arange": lambda x, y: x[torch.arange(len(x)), choice(y)],
    "range": lambda x, y: x[range(len(x)), choice(y)],
    "numpy arange": lambda x, y: x[np.arange(len(x)), choice(y) - 3],
    "arange column": lambda x, y: x[torch.arange(len(x))[:, None], y.argsort(1)[:, :2]],
    "arange of flattened rows": lambda x, y: (
        (x[:, None] * y[..., None]).flatten(0, 1)[torch.arange(3 * len(x)), (y > 0).long().flatten()].view(-1, 3)
    ),
    "unselected infinity": lambda x, y: masked(x, y).gather(1, choice(y)[:, None]),
    "masked cross-entropy": lambda x, y: functional.cross_entropy(masked(x, y), choice(y)),
    "assign by rows": lambda x, y: assigned(x, (torch.arange(len(x)), choice(y)), y[:, 0]),
    "assign by mask": lambda x, y: assigned(x, y > 0, -5.0),
    "assign to masked rows": lambda x, y: assigned(x, y[:, 0] > 0, 0.0),
    "assign to a column": lambda x, y: assigned(x, (slice(None), 1), y[:, 0]),
    "write to a view": added_to_a_view,
    "out": lambda x, y: torch.add(x.detach(), 1, out=torch.empty_like(x)) * y,
    "one-hot": lambda x, y: functional.one_hot(choice(y), 3) * x,
    "scatter": lambda x, y: torch.zeros_like(x).scatter_(1, choice(y)[:, None], 1) * x,
    "categorical projection": lambda x, y: torch.zeros_like(x).scatter_add(1, (y > 0).long(), x),
    "standardised": lambda x, y: (x - x.mean()) / (x.std() + 1e-8) + y / y.var(0).add(1),
    "softmax over the batch": lambda x, y: x.softmax(0) * y,
    "joined batches": lambda x, y: torch.cat([x, y]).tanh().chunk(2)[1],
    "differently merged": lambda x, y: (x.flatten() * y.t().flatten()).sum(),
    "sizes": lambda x, y: x.sum() / len(x) ** 0.5 + y.sum() / (y.numel() - 1) + torch.tensor(float(len(x))),
    "expanded weight": lambda x, y: torch.bmm(x[:, None], y.mean(0).outer(y.sum(0)).expand(len(x), 3, 3)),
    "distances to prototypes": lambda x, y: torch.cdist(x, torch.stack([y.mean(0), y.amax(0)])),
    "weight norm": lambda x, y: x @ torch._weight_norm(torch.stack([y.mean(0), y.amax(0)]), x.mean(0)[:2, None], 0).T,
    "index_add": lambda x, y: x.index_add(1, torch.tensor([2, 0, 2]), y),
    "bilinear": lambda x, y: functional.bilinear(x, y, x.mean(0).outer(y.mean(0)).expand(2, 3, 3)),
    "margin": lambda x, y: functional.multi_margin_loss(x, choice(y), p=2),
    "gaussian": lambda x, y: functional.gaussian_nll_loss(x, y, y.exp()),
    "comparisons with NaN": lambda x, y: torch.stack([(n := x.log()) >= y, n <= y, n >= 0.5, n <= 0], 1),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom(name):
    check_on_noise(IDIOMS[name], ROWS, ROWS)


def lower_triangle(x):
    return (x[:, None] * x[..., None]).tanh().tril(-1) + torch.diag_embed(x.sigmoid() + 0.5)


DISTRIBUTIONS = {
    "Normal": lambda x, y: (d.Normal(x, y.exp()), y),
    "Independent": lambda x, y: (d.Independent(d.Normal(x, y.exp()), 1), y),
    "squashed": lambda x, y: (d.TransformedDistribution(d.Normal(x, y.exp()), d.TanhTransform()), y.sin() * 0.9),
    "Categorical": lambda x, y: (d.Categorical(logits=x), choice(y)),
    "Categorical of probabilities": lambda x, y: (d.Categorical(x.softmax(1)), choice(y)),
    "OneHotCategorical": lambda x, y: (d.OneHotCategorical(logits=x), functional.one_hot(choice(y), 3)),
    "Bernoulli": lambda x, y: (d.Bernoulli(logits=x), (y > 0).float()),
    "Binomial": lambda x, y: (d.Binomial(5, logits=x), (y > 0) * 2.0),
    "Beta": lambda x, y: (d.Beta(x.exp(), y.exp()), y.sigmoid()),
    "Dirichlet": lambda x, y: (d.Dirichlet(x.exp()), y.softmax(1)),
    "Gamma": lambda x, y: (d.Gamma(x.exp(), y.exp()), y.exp()),
    "Exponential": lambda x, y: (d.Exponential(x.exp()), y.exp()),
    "Laplace": lambda x, y: (d.Laplace(x, y.exp()), y),
    "Cauchy": lambda x, y: (d.Cauchy(x, y.exp()), y),
    "StudentT": lambda x, y: (d.StudentT(x.exp() + 1, y), x),
    "LogNormal": lambda x, y: (d.LogNormal(x, y.exp()), y.exp()),
    "Gumbel": lambda x, y: (d.Gumbel(x, y.exp() + 1), y),
    "Poisson": lambda x, y: (d.Poisson(x.exp()), (y > 0) * 3.0),
    "Uniform": lambda x, y: (d.Uniform(x - 1, x + y.exp()), x),
    "mixture": lambda x, y: (d.MixtureSameFamily(d.Categorical(logits=y), d.Normal(x, y.exp())), y[:, 0]),
    "MultivariateNormal": lambda x, y: (d.MultivariateNormal(x, scale_tril=lower_triangle(y)), y),
    "shared covariance": lambda x, y: (d.MultivariateNormal(x, torch.diag(y.mean(0).exp())), y),
}
WITHOUT_ENTROPY = {"squashed", "Binomial", "Poisson", "mixture"}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution(name):
    def measures(x, y):
        distribution, value = DISTRIBUTIONS[name](x, y)
        return [distribution.log_prob(value), *([] if name in WITHOUT_ENTROPY else [distribution.entropy()])]

    check_on_noise(measures, ROWS, ROWS)


DRAWS = {
    "likes": lambda q: q * torch.rand_like(q) + torch.randn_like(q),
    "sizes": lambda q: q * torch.rand(len(q), 1) + torch.randn(2, len(q), 3) + torch.randint(1, 4, q.shape),
    "no batch": lambda q: q * torch.randn(3),
    "Normal": lambda q: d.Normal(q, 0.5).rsample() + d.Normal(q, 2.0).sample(),
    "Categorical": lambda q: d.Categorical(logits=q).log_prob(d.Categorical(logits=q).sample()),
    "Gumbel": lambda q: functional.gumbel_softmax(q, hard=True) * q,
    "Bernoulli": lambda q: q * torch.bernoulli(q.sigmoid()) + functional.alpha_dropout(q, 0.3, training=True),
}


@pytest.mark.parametrize("name", DRAWS)
def test_random_numbers_become_inputs(name):
    graph = verified(loss=lambda model, batch: DRAWS[name](model(batch["obs_0"])).square().mean(), hidden=(8,))
    assert {"uniform_noise", "normal_noise"} & set(graph.manifest.inputs)


def gradient_penalty(model, batch):
    obs = batch["obs_0"].detach().requires_grad_()
    scores = model(obs)
    (slope,) = torch.autograd.grad(scores.sum(), obs, create_graph=True)
    return (slope.flatten(1).norm(dim=1) - 1).square().mean() + scores.square().mean()


@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        ([4], lambda: [nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 8), nn.SiLU(), nn.Softplus()]),
        ([2, 7, 7], lambda: [nn.Conv2d(2, 4, 3, 2, 1), nn.ELU(), nn.MaxPool2d(2), nn.ConvTranspose2d(4, 2, 2)]),
    ],
)
def test_a_loss_may_differentiate(shape, layers):
    verified(lambda: headed(*layers()), gradient_penalty, obs_shape=[shape])
