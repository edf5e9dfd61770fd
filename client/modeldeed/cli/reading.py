"""The options that say how to read tables and images."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from modeldeed.cli.output import PATH
from modeldeed.extras import needs_extra
from modeldeed_protocol.errors import BadInput

if TYPE_CHECKING:
    from modeldeed.datafiles import Data, Preprocess


@dataclass(frozen=True)
class DataOptions:
    label_column: str | None
    image_shape: tuple[int, ...] | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    preprocessor: Path | None

    def read(self, *paths: Path | None, usual: "Preprocess | None" = None) -> "list[Data | None]":
        """Each path's data, with all images prepared alike: as the options say, or else in the `usual` way."""
        from modeldeed import datafiles

        found, preprocess = [], self._preprocess(usual)
        for path in paths:
            data = datafiles.read(path, preprocess=preprocess, label_column=self.label_column) if path else None
            preprocess = (data and data.preprocess) or preprocess
            found.append(data)
        return found

    def _preprocess(self, usual: "Preprocess | None") -> "Preprocess | None":
        from modeldeed.datafiles import Pixels

        if self.image_shape or self.mean or self.std:
            if self.preprocessor:
                raise BadInput("--preprocessor sets the images' shape, mean and std", "leave out either it or those")
            if usual and not isinstance(usual, Pixels) and not self.image_shape:
                raise BadInput("--mean and --std replace the model's own preprocessing", "give --image-shape too")
            shape = self.image_shape or (usual.shape if isinstance(usual, Pixels) else None)
            return Pixels(shape, self.mean or Pixels.mean, self.std or Pixels.std)
        if self.preprocessor:
            from modeldeed_marks.folders import require_hf_extra

            with needs_extra():
                require_hf_extra()
                from modeldeed_marks.training import processor_in
            return processor_in(self.preprocessor)
        return usual


def _numbers(kind: Callable[[str], float]) -> Callable[[click.Context, click.Parameter, str | None], object]:
    def parse(context: click.Context, option: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else tuple(map(kind, text.replace("x", ",").split(",")))
        except ValueError as error:
            raise click.BadParameter(f"{text!r} is not numbers with commas between") from error

    return parse


_OPTIONS = (
    click.option("--label-column", metavar="NAME", help="The column that has the labels, if it is not `label`."),
    click.option("--image-shape", metavar="C,H,W", callback=_numbers(int), help="The shape to give images."),
    click.option("--mean", callback=_numbers(float), help="What to subtract from pixels of 0 to 1, for each channel."),
    click.option("--std", callback=_numbers(float), help="What to divide them by then."),
    click.option("--preprocessor", type=PATH, help="A Hugging Face folder whose preprocessing applies to images."),
)


def data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command its `reading`."""

    @functools.wraps(command)
    def gathered(**arguments: Any) -> None:
        reading = DataOptions(*(arguments.pop(name) for name in DataOptions.__annotations__))
        command(**arguments, reading=reading)

    for option in reversed(_OPTIONS):
        gathered = option(gathered)
    return gathered
