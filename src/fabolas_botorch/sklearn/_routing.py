"""Where the keyword arguments of `fit` go."""

from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing


class Routed(NamedTuple):
    split: dict[str, Any]
    cross_validate: dict[str, Any]
    refit: dict[str, Any]


def is_routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def router_of(search: Any) -> MetadataRouter:
    to_split = MethodMapping().add(caller="fit", callee="split")
    return _without_splitter(search).add(splitter=search.cv, method_mapping=to_split)


def route(search: Any, params: dict[str, Any]) -> Routed:
    if not is_routing():
        others = {name: value for name, value in params.items() if name != "groups"}
        return Routed({"groups": params.get("groups")}, others, others)
    routed = process_routing(search, "fit", **params)
    # `cross_validate` routes these again, but is given ready splits.
    consumed = _without_splitter(search).consumes("fit", params)
    return Routed(
        routed.splitter.split, {name: params[name] for name in consumed}, routed.estimator.fit
    )


def _without_splitter(search: Any) -> MetadataRouter:
    to_fit = MethodMapping().add(caller="fit", callee="fit")
    to_score = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
    scorer = check_scoring(search.estimator, search.scoring)
    router = MetadataRouter(owner=type(search).__name__)
    router.add(estimator=search.estimator, method_mapping=to_fit)
    return router.add(scorer=scorer, method_mapping=to_score)
