"""The stubs of the compiled kernels.

Each has the parameters of the C++ function of its name, in the same order; the comment above that
function describes them. Kernels write their results into arguments that the caller allocated.
"""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np
import torch

# Contiguous, and on the kernel's device. A NumPy array must be writeable.
Array = torch.Tensor | np.ndarray
# Is told the fraction done.
Progress = Callable[[float], object]
_Stub = TypeVar("_Stub", bound=Callable[..., None])


def kernel(stub: _Stub) -> _Stub:
    """Makes a stub call the compiled kernel of its name."""
    parameters = list(inspect.signature(stub).parameters.values())[1:]
    defaults = {parameter.name: parameter.default for parameter in parameters}

    @functools.wraps(stub)
    def call(self: "Kernels", **arguments: Any) -> None:
        stub(self, **arguments)  # Raises for a missing or unknown keyword.
        self.run(stub.__name__, defaults | arguments)

    return cast(_Stub, call)


class Kernels:
    """The kernels that were built for one instruction set, or for CUDA."""

    def __init__(self, module: ModuleType, *, on_gpu: bool = False) -> None:
        self.module = module
        self.on_gpu = on_gpu

    def run(self, name: str, arguments: dict[str, Any]) -> None:
        """On a GPU, the kernel joins torch's current stream on the device of its tensors."""
        progress = arguments.pop("progress", None)
        call = functools.partial(getattr(self.module, name), torch.get_num_threads(), progress)
        first = next(iter(arguments.values()))
        if getattr(first, "is_cuda", False) and first.get_device() != torch.cuda.current_device():
            with torch.cuda.device(first.device):
                call(arguments)
        else:
            call(arguments)

    # The losses and the solver, on the CPU and on CUDA.

    @kernel
    def triplet_differences(
        self,
        *,
        anchor: Array,
        positive: Array,
        negative: Array,
        rows: Array | None = None,
        slots: Array | None = None,
        slopes: Array | None = None,
        grad: Array | None = None,
        swapped: bool = False,
        differences: Array,
    ) -> None:
        """The u and v of triplets."""

    @kernel
    def triplet_gaps(
        self,
        *,
        differences: Array,
        products: Array,
        euclidean: Array | None = None,
        margin: float,
        share: float,
        tallies: Array,
        slopes: Array,
    ) -> None:
        """The hinge on each triplet's gap."""

    @kernel
    def triplet_gradients(
        self,
        *,
        anchor: Array,
        positive: Array,
        negative: Array,
        by_slot: Array,
        by_row: Array | None = None,
        slots: Array | None = None,
        slopes: Array,
        grad: Array,
        euclidean: Array | None = None,
        to_anchor: Array,
        to_positive: Array,
        to_negative: Array,
    ) -> None:
        """The triplets' gradients."""

    @kernel
    def triplet_totals(
        self,
        *,
        tallies: Array,
        over_active: bool = False,
        loss: Array,
        counts: Array,
        scale: Array | None = None,
    ) -> None:
        """The mean loss and the counts of a batch."""

    @kernel
    def selection_keys(
        self,
        *,
        anchor: Array,
        positive: Array,
        negative: Array,
        drop_misordered: bool,
        keys: Array,
        slots: Array,
    ) -> None:
        """Each triplet's sort key."""

    @kernel
    def selection_pack(
        self,
        *,
        anchor: Array,
        positive: Array,
        negative: Array,
        to_anchor: Array,
        to_positive: Array,
        to_negative: Array,
        ranks: Array,
        slots: Array,
    ) -> None:
        """Copies the kept triplets to the rows of their ranks."""

    @kernel
    def selection_unpack(
        self,
        *,
        anchor: Array,
        positive: Array,
        negative: Array,
        to_anchor: Array,
        to_positive: Array,
        to_negative: Array,
        slots: Array,
    ) -> None:
        """Copies the kept triplets' gradients back."""

    @kernel
    def mine_triplets(
        self,
        *,
        gram: Array,
        norms: Array,
        labels: Array,
        cameras: Array,
        mining: int,
        margin: float,
        squared: bool,
        tallies: Array,
        slopes: Array,
        partners: Array,
        scratch: Array,
    ) -> None:
        """Each anchor's triplets and their slopes, from a Gram matrix."""

    @kernel
    def hard_triplet_pulls(
        self,
        *,
        embeddings: Array,
        partners: Array,
        slopes: Array,
        scale: Array,
        grad: Array,
        pulls: Array,
    ) -> None:
        """The gradient of the hard-mined loss."""

    @kernel
    def cadl_cosines(
        self,
        *,
        gram: Array,
        of_row: Array,
        members: Array,
        starts: Array,
        weights: Array,
        cosines: Array,
    ) -> None:
        """The cosines between observations."""

    @kernel
    def cadl_blocks(
        self, *, cosines: Array, seats: Array, margin: float, similarity: Array
    ) -> None:
        """The relaxed solver's input."""

    @kernel
    def cadl_relaxed_errors(
        self, *, association: Array, seats: Array, cameras: Array, people: Array, errors: Array
    ) -> None:
        """H - H*, from the relaxed solver's H."""

    @kernel
    def cadl_slopes(
        self,
        *,
        gram: Array,
        of_row: Array,
        members: Array,
        starts: Array,
        people: Array,
        weights: Array,
        cosines: Array,
        errors: Array,
        margin: float,
        matches: float,
        slopes: Array,
        figures: Array,
    ) -> None:
        """The slopes of CADL's loss, and each row's share of its figures."""

    @kernel
    def consistent_association(
        self,
        *,
        similarity: Array,
        counts: Array | None = None,
        alpha: float,
        beta: float,
        mu: float,
        step: float,
        tolerance: float,
        slack: float,
        iterations: int,
        sweeps: int,
        partial: bool,
        result: Array,
        workspaces: Array | None = None,
        statuses: Array | None = None,
    ) -> None:
        """CADL's relaxed solver. Only a GPU needs `workspaces` and `statuses`."""

    @kernel
    def symmetrize(self, *, matrix: Array, scale: float, out: Array) -> None:
        """scale * (matrix + matrix')."""

    @kernel
    def project_rows(
        self,
        *,
        rows: Array,
        members: Array | None = None,
        starts: Array | None = None,
        unit: bool,
        scale: float,
        centre: Array | None = None,
        vectors: Array,
        squares: Array,
    ) -> None:
        """Scales, pools and centres embeddings."""

    # On CUDA alone.

    @kernel
    def probe(self, *, device: int) -> None:
        """Raises a RuntimeError with CUDA's reason, unless the kernels load on that GPU."""

    # Helpers of the losses, on the CPU.

    @kernel
    def cadl_search(
        self, *, cosines: Array, cameras: Array, people: Array, margin: float, errors: Array
    ) -> None:
        """H - H*, from the discrete solver."""

    @kernel
    def mirror_panels(self, *, matrix: Array, panel: int) -> None:
        """Fills a symmetric matrix from its upper panels."""

    @kernel
    def prefer_huge_pages(self, *, bytes: Array) -> None:
        """Asks Linux to back a new tensor with huge pages."""

    @kernel
    def keep_freed_memory(self, *, bytes: int) -> None:
        """Has glibc keep this much, under 2 GiB, for the whole process to use again."""

    # Evaluation, on the CPU.

    @kernel
    def rank_matches(
        self,
        *,
        distances: Array,
        query_labels: Array,
        gallery_labels: Array,
        query_cameras: Array,
        gallery_cameras: Array,
        trapezoid: bool,
        scores: Array,
        retrieved: Array,
    ) -> None:
        """Ranks each query's true matches."""

    @kernel
    def update_neighbours(
        self,
        *,
        tile: Array,
        first_row: int,
        first_column: int,
        distances: Array,
        indices: Array,
        farthest: Array,
    ) -> None:
        """Merges a tile of distances into each image's nearest."""

    @kernel
    def subtract_jaccard(
        self,
        *,
        distances: Array,
        weight: float,
        query_starts: Array,
        query_columns: Array,
        query_values: Array,
        column_starts: Array,
        column_images: Array,
        column_values: Array,
    ) -> None:
        """Subtracts the weighted Jaccard similarity of sparse encodings."""

    # Caffe's engine, on the CPU.

    @kernel
    def run_net(
        self, *, program: Array, table: int, images: int, workers: int, group: int, floats: int
    ) -> None:
        """Runs a program of layers."""

    @kernel
    def net_lanes(self, *, lanes: Array) -> None:
        """How many floats a vector holds."""

    # Matching, on the CPU.

    @kernel
    def prepare_gains(
        self,
        *,
        scores: Array,
        order: Array,
        first_free: Array,
        threshold: float,
        complete: bool,
        tolerance: float,
        gains: Array,
    ) -> None:
        """Turns a table of scores into gains."""

    @kernel
    def keep_candidates(
        self,
        *,
        scores: Array,
        first_row: int,
        first_column: int,
        offsets: Array,
        first_free: Array,
        bands: Array,
        partners: Array,
        gains: Array,
        floors: Array,
        counts: Array,
    ) -> None:
        """Merges a tile of scores into each observation's best partners."""

    @kernel
    def match_open(
        self,
        *,
        rows: Array,
        offsets: Array | None = None,
        first_free: Array,
        bands: Array,
        partners: Array,
        gains: Array,
        effort: float,
        identities: Array,
        progress: Progress | None = None,
    ) -> None:
        """The open-set search."""

    @kernel
    def grow_identities(
        self,
        *,
        vectors: Array,
        weights: Array,
        cameras: Array,
        times: Array | None,
        bounds: Array | None,
        routes: Array,
        edges: Array,
        ratios: Array,
        taught: Array,
        link_starts: Array,
        link_partners: Array,
        link_odds: Array,
        sharpness: float,
        return_odds: float,
        identities: Array,
        neighbours: Array,
        bars: Array,
        size_cost: float,
        tolerance: float,
        history: Array,
        looks: Array,
        margins: Array,
        progress: Progress | None = None,
    ) -> None:
        """Merges a site's tracks under each bar in turn."""

    @kernel
    def settle_identities(
        self,
        *,
        vectors: Array,
        weights: Array,
        cameras: Array,
        times: Array | None,
        bounds: Array | None,
        routes: Array,
        edges: Array,
        ratios: Array,
        taught: Array,
        link_starts: Array,
        link_partners: Array,
        link_odds: Array,
        sharpness: float,
        return_odds: float,
        identities: Array,
        neighbours: Array,
        passes: int,
        size_prior: float,
        fits: Array,
        progress: Progress | None = None,
    ) -> None:
        """Removes clashes, and moves each track to the identity that it fits best."""

    @kernel
    def weigh_groups(
        self,
        *,
        vectors: Array,
        weights: Array,
        cameras: Array,
        times: Array | None,
        bounds: Array | None,
        routes: Array,
        edges: Array,
        ratios: Array,
        taught: Array,
        link_starts: Array,
        link_partners: Array,
        link_odds: Array,
        sharpness: float,
        return_odds: float,
        identities: Array,
        neighbours: Array,
        odds: Array,
    ) -> None:
        """The log odds of some groups of a site's tracks against each of the others."""

    @kernel
    def match_complete(
        self,
        *,
        gains: Array,
        cameras: int,
        effort: float,
        identities: Array,
        progress: Progress | None = None,
    ) -> None:
        """The search for complete networks."""

    @kernel
    def total_within(
        self,
        *,
        rows: Array,
        offsets: Array | None = None,
        identities: Array,
        threshold: float,
        total: Array,
    ) -> None:
        """The objective of a partition."""

    @kernel
    def number_by_appearance(self, *, identities: Array) -> None:
        """Renumbers identities in the order of their first rows."""
