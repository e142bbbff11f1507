"""One set of inputs with a model's outputs on it, kept on disk while other runs are checked against it."""

from oxinb.execution.judging.noise import Noise
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.model.spill import Spilled
from oxinb.runtime.session import Outputs


class Example:
    """Inputs, the outputs that are expected of them, and their noise.

    where: the end of a sentence about it, such as " at 'x' [2, 3]".
    switches: the If nodes whose conditions it inverts.

    `feeds` and `outputs` read their arrays back at each use, so keep them no longer than they are needed.
    """

    def __init__(
        self,
        graph: ModelGraph,
        feeds: Feeds,
        outputs: Outputs,
        where: str = "",
        switches: frozenset[str] = frozenset(),
        step: int = 0,
    ) -> None:
        self.graph, self.where, self.switches, self.step = graph, where, switches, step
        self.spilled_feeds, self._outputs = Spilled.of(feeds), Spilled.of(outputs)
        self.noise = Noise(graph, self.spilled_feeds)

    @property
    def feeds(self) -> Feeds:
        return self.spilled_feeds.load()

    @property
    def outputs(self) -> Outputs:
        return self._outputs.load()
