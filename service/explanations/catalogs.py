"""Problems of the price catalogs. They concern each cluster that could take a price from one."""

from schemas.fields import format_time
from service.clusters.facts import cluster_limits
from service.clusters.machines import machine_of
from service.costs.catalogs import STALE_SECONDS, catalog_states, staleness
from service.database.change import View
from service.explanations.survey import Survey


def survey_catalogs(survey: Survey) -> None:
    view = survey.view
    for catalog, state in view.of_all_clusters(catalog_states):
        stale = staleness(state.changed_at, view.now) if state.digest else None
        if not ((state.error or stale) and _needs_catalog(view)):
            continue
        if state.error:
            held = f"Its prices of {format_time(state.changed_at)} hold." if state.digest else "It has given no price."
            remedy = "Mend it, or correct prices.catalogs. It is tried again by itself, and at once on a reload."
            survey.add(
                "catalog_failing", state.failing_since, f"The catalog {catalog.label} {state.error}. {held}", remedy
            )
        else:
            detail = f"The catalog {catalog.label} {stale}. Its prices are still used."
            remedy = "Replace it with a newer copy. If its prices are still right, touch the file."
            survey.add("catalog_stale", state.changed_at + STALE_SECONDS, detail, remedy)


def _needs_catalog(view: View) -> bool:
    config, limits = view.config, cluster_limits(view)
    return any(
        config.node_type(name).hourly_cost is None and machine_of(config, limits, name).instance_type
        for name in {*limits.node_types, *config.node_types}
    )
