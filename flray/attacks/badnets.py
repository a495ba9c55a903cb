"""BadNets, the backdoor with a fixed square of pixels as its trigger."""

from pydantic import PositiveInt

from flray.attacks.backdoor import PixelBackdoor
from flray.attacks.trigger import Patch, usual_side


class BadNets(PixelBackdoor):
    """A backdoor: images with a small square in them are labelled `target`.

    The square is flray's choice of pattern, and its `corner` is the bottom right. The success rate
    is the share of the other classes' test images that the model calls `target` once they carry it.
    """

    name = "badnets"
    source = "Gu, Dolan-Gavitt and Garg 2017"

    size: PositiveInt | None = None
    """The square's side in pixels: by default a fifth of the image's, and 4 in a small one."""

    def trigger(self, height: int, width: int) -> list[Patch]:
        size = self.size or usual_side(height, width)
        return [(slice(height - size, height), slice(width - size, width))]
