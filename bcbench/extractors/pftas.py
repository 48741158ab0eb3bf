"""Parameter-free threshold adjacency statistics."""

from bcbench.core.arrays import Array
from bcbench.extractors.channels import ColourSpaces, PerChannel


class Pftas(PerChannel):
    """Parameter-free threshold adjacency statistics (Hamilton et al., 2007; Coelho et al., 2010), as in mahotas.

    Let m and s be the mean and standard deviation of a channel's pixels above Otsu's threshold. Three masks select
    the pixels within s of m, above m - s, and above m. Each mask, and then each mask's complement, gives nine features:
    among the pixels outside it, the proportions with 0 to 8 neighbours inside it. That is 54 features per channel,
    and 162 by default. This is bcbench's own implementation, tested against mahotas.
    """

    typical_feature_count = 162
    spaces: ColourSpaces = ["rgb"]

    def compute_channel_features(self, channels: Array) -> Array:
        from bcbench.extractors.pixel_statistics import compute_pftas

        return compute_pftas(channels)
