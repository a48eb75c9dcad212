"""Where the keyword arguments of `fit` go."""

from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing


class Routed(NamedTuple):
    """The arguments for the splitter, for the estimator's `fit`, and for the scorer."""

    split: dict[str, Any]
    fit: dict[str, Any]
    score: dict[str, Any]


def is_routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def router_of(search: Any) -> MetadataRouter:
    to_score = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
    router = MetadataRouter(owner=type(search).__name__)
    router.add(
        estimator=search.estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit")
    )
    router.add(scorer=check_scoring(search.estimator, search.scoring), method_mapping=to_score)
    return router.add(
        splitter=search.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
    )


def route(search: Any, params: dict[str, Any]) -> Routed:
    """Share out the arguments as scikit-learn's searches do, with or without metadata routing."""
    if is_routing():
        routed = process_routing(search, "fit", **params)
        return Routed(routed.splitter.split, routed.estimator.fit, routed.scorer.score)
    weights = (
        {} if params.get("sample_weight") is None else {"sample_weight": params["sample_weight"]}
    )
    others = {name: value for name, value in params.items() if name != "groups"}
    return Routed({"groups": params.get("groups")}, others, weights)
