"""Windows whose labels would teach the judge a wrong boundary. They stay in the table, without a label."""

import polars as pl

from floodline.measure.schema import LABEL_COLUMN, ORDINARY_LABEL

_HARMFUL_BY_VOLUME = ("udp", "stream", "other", "dns_query", "icmp", "rst_fin", "ack", "ack_stream")
_FEWEST_PACKETS, _LEAST_PPS = 50, 200
_SHORTEST_SCENE_SECONDS = 0.25
_FASTEST_PEERS, _FASTEST_MEDIA = 1000, 4000
_SHORTEST_MEDIA, _LONGEST_BURST = 100, 500  # bytes, and packets


def without_doubtful_labels(table: pl.DataFrame) -> pl.DataFrame:
    label = pl.col(LABEL_COLUMN)
    is_harmless = _is_too_light() | _is_like_acknowledgements()
    is_suspect = _is_under_attack() | _is_only_a_first_impression()
    is_doubtful = pl.when(label == ORDINARY_LABEL).then(is_suspect).otherwise(is_harmless)
    return table.with_columns(pl.when(is_doubtful).then(None).otherwise(label).alias(LABEL_COLUMN))


def _is_under_attack() -> pl.Expr:
    """An attack stirs up its target's other lanes, as a SYN flood does with the resets of forged hosts."""
    is_hit = pl.col(LABEL_COLUMN).ne_missing(ORDINARY_LABEL)
    return pl.col("time") >= pl.col("time").filter(is_hit).min().over("scene", "target")


def _is_only_a_first_impression() -> pl.Expr:
    """Scenes weigh alike, so one that ends at once would teach that no fast start deserves a second look."""
    return pl.col("observed_seconds").max().over("scene") < _SHORTEST_SCENE_SECONDS


def _is_like_acknowledgements() -> pl.Expr:
    """In one direction, a long flow of bare ACKs from each source is what a server's downloads show."""
    is_one_flow_each = pl.col("same_flow") > pl.col("same_source") / 2
    is_bare = (pl.col("kind") == "ack_stream") & (pl.col("without_payload") > 1 / 2)
    return is_bare & is_one_flow_each & pl.col("answered").is_null()


def _is_too_light() -> pl.Expr:
    """The foot of a ramp is no flood yet, and looks like much that is ordinary."""
    pps = pl.col("pps")
    is_trickle = (pl.col("packets") < _FEWEST_PACKETS) | (pps < _LEAST_PPS)
    is_accepted_udp = pl.col("kind").is_in(["udp", "stream"]) & (pl.col("refused").fill_null(0) == 0)
    is_like_peers = (pl.col("same_length") < 1 / 4) & (pps < _FASTEST_PEERS)
    is_like_media = (pl.col("same_flow") > 1 / 4) & (pl.col("mean_length") > _SHORTEST_MEDIA)
    is_like_media &= (pps < _FASTEST_MEDIA) | (pl.col("packets") < _LONGEST_BURST)
    return (pl.col("kind").is_in(_HARMFUL_BY_VOLUME) & is_trickle) | (
        is_accepted_udp & (is_like_peers | is_like_media)
    )
