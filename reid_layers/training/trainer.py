"""The training loop, on any inputs that can be fetched by row."""

import contextlib
import copy
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

from reid_layers.core import devices, processes
from reid_layers.core.float32 import full_float32, full_float32_convolutions
from reid_layers.core.ids import ranks_within
from reid_layers.data.loading import prefetched
from reid_layers.models.net import EmbeddingNet, person_means
from reid_layers.training.objectives import Figures, Objective, make_sampler
from reid_layers.training.optimiser import default_rate, make_optimiser, peak_rates, schedule
from reid_layers.training.settings import TRIPLET_RECIPES, Settings

# Takes rows, and a seed for their augmentation.
Fetch = Callable[[Sequence[int], Sequence[int]], Tensor]
# The images; which of them each row is, if rows share images; and the rows' labels and cameras.
Batch = tuple[Tensor, Tensor | None, np.ndarray]

# Early steps see smaller images, which take a half to three quarters of the time.
ZOOM = 0.75
_FIRST_LOOK_IMAGES = 4096
_FIRST_LOOK_BATCH = 64
# Keep the random streams of one seed apart.
_START, _AUGMENT, _DROPOUT = 1, 2, 3


class _Graph(nn.Module):
    """Everything that is trained, as the one module that DistributedDataParallel wants."""

    def __init__(
        self, network: EmbeddingNet, objective: Objective, dtype: torch.dtype, dropout: float
    ) -> None:
        super().__init__()
        self.network, self.objective, self.dtype, self.dropout = network, objective, dtype, dropout

    def forward(
        self, inputs: Tensor, places: Tensor | None, ids: np.ndarray, zoom: float
    ) -> Figures:
        with devices.autocast(inputs.device, self.dtype):
            features = self.network.features(inputs, zoom)
        if self.dropout and (head := self.network.head):
            features = head.mean + functional.dropout(features - head.mean, self.dropout)
        embeddings = self.network.embeddings(features)
        if places is not None:
            # Unlike indexing, this sums its gradient in a fixed order.
            embeddings = functional.embedding(places, embeddings)
        return self.objective(embeddings, *torch.from_numpy(ids))


class Trainer:
    """Trains `network` in place. Each step depends only on the seed, its number and the state.

    `labels` and `cameras` are integer codes from 0, and its steps are this `share` of the whole
    run's. Call `begin` or `resume`, and then `run`.
    """

    def __init__(
        self,
        network: EmbeddingNet,
        dim: int,
        fetch: Fetch,
        labels: np.ndarray,
        cameras: np.ndarray,
        settings: Settings,
        *,
        device: torch.device,
        frozen: Sequence[nn.Module] = (),
        workers: int = 0,
        share: float = 1,
    ) -> None:
        self.network, self.fetch, self.settings = network, fetch, settings
        self.device, self.frozen, self.workers = device, frozen, workers
        self.ids = np.stack([labels, cameras]).astype(np.int64)
        self.sampler, batch_size = make_sampler(settings, labels, cameras, batches=1 << 62)
        by_epochs = math.ceil(settings.epochs * len(labels) / (batch_size * processes.count()))
        self.steps = by_epochs if settings.steps is None else settings.steps
        self.step, self.rate = 0, default_rate(settings.optimizer, self.steps / share)
        if settings.rate is not None:
            self.rate = settings.rate
        devices.reseed(device, settings.seed, _START)
        self.objective = Objective(settings, dim, int(labels.max()) + 1)
        dtype = devices.choose_dtype(settings.precision, device, training=True)
        self.graph = _Graph(network, self.objective, dtype, settings.dropout or 0).to(device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        for module in frozen:
            module.requires_grad_(False)
        self.weights = {n: w for n, w in self.graph.named_parameters() if w.requires_grad}
        if not self.weights:
            raise ValueError("freeze leaves nothing to train; give dim, or freeze less")

    def begin(self, *, fit_head: bool) -> None:
        """Starts the classifier, and a new head, from a first look at each person."""
        classifier = self.objective.classifier
        if fit_head or classifier is not None:
            features, people = self._first_look()
            if fit_head and self.network.head:
                self.network.head.fit(features, people)
            if classifier is not None:
                with torch.no_grad():
                    means = person_means(self.network.embeddings(features), people, len(classifier))
                    means = functional.normalize(means) * math.sqrt(classifier.shape[1])
                    classifier[people.unique()] = means[people.unique()].to(self.device)
        self._prepare(None)

    def resume(self, state: dict[str, Any]) -> None:
        """The network must already hold the weights that were saved with `state`."""
        self.step = state["step"]
        self.objective.load_state_dict(state["objective"])
        self._prepare(state["rates"])
        self.optimiser.load_state_dict(state["optimiser"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "objective": self.objective.state_dict(),
            "rates": self.rates,
            "optimiser": self.optimiser.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def run(self) -> Generator[Figures, None, None]:
        """Takes the remaining steps, and yields the figures of each, still on the device."""
        self.sampler.set_epoch(0, self.step)
        jobs = zip(range(self.step, self.steps), self.sampler, strict=False)
        self._set_training_mode()
        with contextlib.closing(prefetched(self._load, jobs, self.workers)) as batches:
            for loaded in batches:
                devices.reseed(self.device, self.settings.seed, _DROPOUT, self.step, self._rank)
                for group in self.optimiser.param_groups:
                    group["lr"] = group["peak"] * schedule(self.step, self.steps)
                batch = self._on_device(*loaded)
                first = figures = self._update(*batch)
                for _ in range(self.settings.repeats - 1):
                    if self._is_matched(figures):
                        break
                    figures = self._update(*batch)
                self.step += 1
                yield first

    @property
    def _zoom(self) -> float:
        return ZOOM if self.step < int((self.settings.shrink or 0) * self.steps) else 1

    def _prepare(self, rates: list[float] | None) -> None:
        self._rank = processes.rank()
        self._forward: nn.Module = self.graph
        if processes.count() > 1:
            self._distribute()
        self.rates = rates or peak_rates(self.settings, self.rate, self.weights)
        self.optimiser = make_optimiser(
            self.settings, self.rate, list(self.weights.values()), self.rates
        )

    def _distribute(self) -> None:
        """Wraps the graph for several processes, with two rehearsals of one batch."""
        self.sampler.set_epoch(0, self.step)
        batch = self._on_device(*self._load((self.step, next(iter(self.sampler)))))
        # Some backbones hold weights that their chosen stages never use. Having
        # DistributedDataParallel look for those would make each step wait for the GPU.
        for weight in self._rehearse(batch):
            weight.requires_grad_(False)
        self._forward = nn.parallel.DistributedDataParallel(self.graph)
        # It regroups the gradients after its first pass, and so changes the order of their sums.
        # A resumed run must not take a real step in the first order.
        self._rehearse(batch)

    def _rehearse(self, batch: Batch) -> list[nn.Parameter]:
        """A forward and a backward pass that leave no trace. Returns the weights they miss."""
        state = copy.deepcopy(self.graph.state_dict())
        self._set_training_mode()
        self._backward(batch)
        unused = [weight for weight in self.weights.values() if weight.grad is None]
        self.graph.zero_grad()
        self.graph.load_state_dict(state)
        return unused

    def _set_training_mode(self) -> None:
        self.graph.train()
        for module in self.frozen:
            module.eval()

    def _moved(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=True)

    def _on_device(self, inputs: Tensor, places: Tensor | None, ids: np.ndarray) -> Batch:
        return self._moved(inputs), None if places is None else self._moved(places), ids

    @torch.no_grad()
    def _first_look(self) -> tuple[Tensor, Tensor]:
        """The backbone's features of a few images of each person, and whose they are."""
        labels, seed = self.ids[0], (self.settings.seed, _START)
        random = np.random.default_rng(seed)
        shuffled = random.permutation(len(labels))
        rows = shuffled[np.argsort(labels[shuffled], kind="stable")]
        each = np.clip(_FIRST_LOOK_IMAGES // (labels.max() + 1), 2, 16)
        rows = random.permutation(rows[ranks_within(labels[rows]) < each][:_FIRST_LOOK_IMAGES])
        chunks = enumerate(np.array_split(rows, math.ceil(len(rows) / _FIRST_LOOK_BATCH)))
        self._set_training_mode()
        with devices.autocast(self.device, self.graph.dtype):
            batches = prefetched(
                lambda job: self.fetch(job[1].tolist(), (*seed, job[0])), chunks, self.workers
            )
            features = torch.cat(
                [self.network.features(self._moved(x), self._zoom).float() for x in batches]
            )
        if not features.isfinite().all():
            raise ValueError("the backbone gives NaN or infinity; check its weights and precision")
        return features, torch.from_numpy(labels[rows])

    def _load(self, job: tuple[int, list[int]]) -> Batch:
        step, rows = job
        seed = self.settings.seed, _AUGMENT, step, self._rank
        if self.settings.recipe not in TRIPLET_RECIPES:
            return self.fetch(rows, seed), None, self.ids[:, rows]
        # Triplets share images, and each needs the network only once.
        distinct, places = np.unique(rows, return_inverse=True)
        return self.fetch(distinct.tolist(), seed), torch.from_numpy(places), self.ids[:, rows]

    @full_float32
    @full_float32_convolutions
    def _backward(self, batch: Batch) -> Figures:
        self.graph.zero_grad()
        figures = self._forward(*batch, self._zoom)
        self.scaler.scale(figures["loss"]).backward()
        return figures

    def _update(self, inputs: Tensor, places: Tensor | None, ids: np.ndarray) -> Figures:
        figures = self._backward((inputs, places, ids))
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return {name: value.detach() for name, value in figures.items()}

    def _is_matched(self, figures: Figures) -> bool:
        """Whether every process matched its batch: one wrong pair makes |H - H*|^2 at least 1/2."""
        mismatch = figures["mismatch"].to(self.device, copy=True)
        if processes.count() > 1:
            dist.all_reduce(mismatch, dist.ReduceOp.MAX)
        return bool(mismatch < 0.5)
