"""Networks with the structure and names that ML-Agents' files have, written without any of gradpack's own.

They make checkpoints with PyTorch's real Adam, and inference files with the ONNX exporter that ML-Agents uses.
"""

import warnings

import torch
from torch import nn

CONVOLUTIONS = {
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "match3": [(35, 3, 1), (144, 3, 1)],
    "fully_connected": [],
}


def holder(**parts):
    module = nn.Module()
    for name, part in parts.items():
        setattr(module, name, part)
    return module


def constant(value):
    return nn.Parameter(torch.tensor(value, dtype=torch.float32), requires_grad=False)


class Swish(nn.Module):
    def forward(self, x):
        return x * x.sigmoid()


def stack(*widths):
    layers = [part for pair in zip(widths, widths[1:], strict=False) for part in (nn.Linear(*pair), Swish())]  # noqa: RUF007
    return holder(seq_layers=nn.Sequential(*layers))


class Vector(nn.Module):
    def __init__(self, size, normalize):
        super().__init__()
        self.normalizer = nn.Module() if normalize else None
        if normalize:
            self.normalizer.register_buffer("normalization_steps", torch.tensor(20_000_001))
            self.normalizer.register_buffer("running_mean", torch.randn(size))
            self.normalizer.register_buffer("running_variance", (torch.rand(size) + 0.1) * 2e7)

    def forward(self, x):
        if (n := self.normalizer) is None:
            return x
        return ((x - n.running_mean) / (n.running_variance / n.normalization_steps).sqrt()).clamp(-5, 5)


class Block(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.layers = nn.Sequential(Swish(), nn.Conv2d(n, n, 3, padding=1), Swish(), nn.Conv2d(n, n, 3, padding=1))

    def forward(self, x):
        return x + self.layers(x)


class Image(nn.Module):
    def __init__(self, shape, encoder, units):
        super().__init__()
        self.resnet, channels, layers = encoder == "resnet", shape[0], []
        for filters, kernel, stride in CONVOLUTIONS.get(encoder, ()):
            layers += [nn.Conv2d(channels, filters, kernel, stride), nn.LeakyReLU()]
            channels = filters
        for filters in (16, 32, 32) if self.resnet else ():
            layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(3, 2), Block(filters), Block(filters)]
            channels = filters
        layers = nn.Sequential(*layers, *([Swish()] if self.resnet else []))
        self.width = layers(torch.zeros(1, *shape)).numel()
        if self.resnet:
            self.dense, self.sequential = nn.Linear(self.width, units), layers
        else:
            self.conv_layers, self.dense = layers, nn.Sequential(nn.Linear(self.width, units), nn.LeakyReLU())

    def forward(self, x):
        x = self.dense((self.sequential if self.resnet else self.conv_layers)(x).reshape(-1, self.width))
        return x.relu() if self.resnet else x


class Body(nn.Module):
    def __init__(self, sensors, units=8, layers=2, encoder="simple", normalize=False, memory=0, extra=0):
        super().__init__()
        parts = [Image(s, encoder, units) if len(s) == 3 else Vector(s[0], normalize) for s in sensors]
        self.observation_encoder = holder(processors=nn.ModuleList(parts))
        self.processors = self.observation_encoder.processors
        self._body_endoder = stack(extra + sum(units if len(s) == 3 else s[0] for s in sensors), *[units] * layers)
        self.lstm = holder(lstm=nn.LSTM(units, memory // 2, batch_first=True)) if memory else None
        self.units, self.width = units, memory // 2 or units

    def forward(self, observations, memory=None, *extra):
        encoded = [encode(x) for encode, x in zip(self.processors, observations, strict=True)]
        x = self._body_endoder.seq_layers(torch.cat([*encoded, *extra], dim=1))
        if self.lstm is None:
            return x, None
        memory = memory.transpose(0, 1)
        start = memory[:, :, : self.width].contiguous(), memory[:, :, self.width :].contiguous()
        x, end = self.lstm.lstm(x.reshape(-1, 1, self.units), start)
        return x.reshape(-1, self.width), torch.cat(end, dim=2).transpose(0, 1)


def value_heads(width, streams):
    return holder(value_heads=nn.ModuleDict({name: nn.Linear(width, 1) for name in streams}))


class Actor(nn.Module):
    def __init__(self, sensors, continuous=0, branches=(), **network):
        super().__init__()
        self.sensors, self.continuous, self.branches, self.network = sensors, continuous, branches, network
        self.memory = network.get("memory", 0)
        self.version_number, self.is_continuous_int_deprecated = constant([3]), constant([not branches])
        self.continuous_act_size_vector, self.discrete_act_size_vector = constant([continuous]), constant([branches])
        self.act_size_vector_deprecated = constant([continuous + sum(branches)])
        self.network_body = body = Body(sensors, **network)
        self.memory_size_vector = constant([self.memory])
        self.action_model = nn.Module()
        if continuous:
            mu, log_sigma = nn.Linear(body.width, continuous), nn.Parameter(torch.randn(1, continuous) / 2)
            self.action_model._continuous_distribution = holder(mu=mu, log_sigma=log_sigma)
        if branches:
            heads = nn.ModuleList(nn.Linear(body.width, size) for size in branches)
            self.action_model._discrete_distribution = holder(branches=heads)

    def scores(self, observations, memory=None):
        features, _ = self.network_body(observations, memory)
        heads = [module for module in self.action_model.modules() if isinstance(module, nn.Linear)]
        return torch.cat([head(features) for head in heads], dim=1)

    def forward(self, observations, masks, memory):
        features, memory = self.network_body(observations, memory)
        outputs = [self.version_number, self.memory_size_vector]
        if self.continuous:
            gaussian = self.action_model._continuous_distribution
            mean = gaussian.mu(features)
            sample = mean + torch.randn_like(mean) * (mean * 0 + gaussian.log_sigma).exp()
            outputs += [sample.clamp(-3, 3) / 3, self.continuous_act_size_vector, mean.clamp(-3, 3) / 3]
        if self.branches:
            pairs = zip(self.action_model._discrete_distribution.branches, masks.split(self.branches, 1), strict=True)
            odds = [(head(features) * mask - 1e8 * (1 - mask)).softmax(dim=1) for head, mask in pairs]
            outputs += [torch.cat([p.multinomial(1) for p in odds], dim=1), self.discrete_act_size_vector]
            outputs.append(torch.cat([p.argmax(dim=1, keepdim=True) for p in odds], dim=1))
        return (*outputs, *([memory] if self.memory else []))


def write_inference_file(actor, path):
    inputs = [*(f"obs_{i}" for i in range(len(actor.sensors))), "action_masks", "recurrent_in"]
    outputs = ["version_number", "memory_size"]
    for kind in ["continuous"] * bool(actor.continuous) + ["discrete"] * bool(actor.branches):
        outputs += [f"{kind}_actions", f"{kind}_action_output_shape", f"deterministic_{kind}_actions"]
    outputs += ["recurrent_out"] * bool(actor.memory)
    example = [torch.zeros(1, *shape) for shape in actor.sensors]
    batched = [*inputs, *(name for name in outputs if name.endswith(("_actions", "_out")))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            actor,
            (example, torch.ones(1, sum(actor.branches)), torch.zeros(1, 1, actor.memory)),
            path,
            input_names=inputs,
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in batched},
            opset_version=9,
            dynamo=False,
        )
    return path


def gail(actor, vail=True, use_actions=True):
    extra = actor.continuous + sum(actor.branches) + 1 if use_actions else 0
    module = holder(encoder=Body(actor.sensors, units=6, layers=1, normalize=True, extra=extra))
    if vail:
        module._z_sigma, module._z_mu_layer = nn.Parameter(torch.rand(128) + 0.5), nn.Linear(6, 128)
        module._beta = constant(0.25)
    module._estimator = nn.Sequential(nn.Linear(128 if vail else 6, 1), nn.Sigmoid())
    return module


def curiosity(actor):
    choices = sum(actor.branches)
    return holder(
        _state_encoder=Body(actor.sensors, units=5, layers=1),
        inverse_model_action_encoding=nn.Sequential(stack(10, 256)),
        continuous_action_prediction=nn.Linear(256, actor.continuous),
        discrete_action_prediction=nn.Linear(256, choices),
        forward_model_next_state_prediction=nn.Sequential(
            stack(5 + actor.continuous + choices, 256), nn.Linear(256, 5)
        ),
    )


class Run:
    """An actor and a critic after three steps of Adam on random gradients."""

    def __init__(self, *arguments, streams=("extrinsic",), shared=False, **keywords):
        torch.manual_seed(1)
        self.actor = actor = Actor(*arguments, **keywords)
        heads = value_heads(actor.network_body.width, streams)
        if shared:
            self.critic, actor.value_heads = actor, heads
        else:
            self.critic = holder(network_body=Body(actor.sensors, **actor.network), value_heads=heads)
        parameters = [*actor.parameters(), *(() if shared else self.critic.parameters())]
        self.adam = torch.optim.Adam(parameters, lr=0.05)
        for _ in range(3):
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter) if parameter.requires_grad else None
            self.adam.step()
        builders = {"gail": ("Module:GAIL", gail), "curiosity": ("Module:Curiosity", curiosity)}
        self.modules = {entry: build(actor) for name, (entry, build) in builders.items() if name in streams}

    def checkpoint(self):
        parts = {"Policy": self.actor, "Optimizer:value_optimizer": self.adam, "Optimizer:critic": self.critic}
        entries = {entry: part.state_dict() for entry, part in (parts | self.modules).items()}
        return entries | {"global_step": {"_GlobalSteps__global_step": torch.tensor([500_000])}}

    def save(self, path):
        torch.save(self.checkpoint(), path)
        return path
