"""Workers whose watch cannot read the cloud's notices. However many there are, that is one problem."""

from collections import Counter

from service.clusters.nodes import blind_nodes
from service.explanations.survey import Survey
from service.interruptions.watches import remedy_for


def survey_blind_watches(survey: Survey) -> None:
    blind = sorted(
        (
            node.detail.watch_since or 0,
            node.detail.cloud_instance_id or node.node_id,
            why.detail,
            remedy_for(cloud, why),
        )
        for node in blind_nodes(survey.view)
        if (report := node.detail.watch) and (cloud := report.cloud) and (why := report.blind)
    )
    if not blind:
        return
    ((commonest, _),) = Counter(remedy for *_, remedy in blind).most_common(1)
    machine, reason = next((machine, reason) for _, machine, reason, remedy in blind if remedy == commonest)
    workers = f"{len(blind):,} workers" if len(blind) > 1 else "1 worker"
    detail = f"The watch cannot read the cloud's notices on {workers}, whose work would get no warning. "
    survey.add("watch_blind", blind[0][0], f"{detail}On {machine}: {reason}", commonest)
