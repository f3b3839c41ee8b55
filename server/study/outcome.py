"""Did it help? The sites score the models on their own labels, and the server reports."""

from typing import get_args

from locum.common.protocol.messages import ScoredStage, ScoreReply, ScoreRequest
from locum.common.report.page import write_report
from locum.common.report.results import Results, SiteResult
from locum.common.system.files import write_file
from locum.server.study.checkpoint import FROZEN, without
from locum.server.study.coordinator import Coordinator
from locum.server.study.fleet import Fleet
from locum.server.study.screening import screen_scores


def score_request(coordinator: Coordinator) -> ScoreRequest:
    """A site that was visited has the frozen weights of both models."""
    source, final = coordinator.source, coordinator.state.bundle
    return ScoreRequest(
        source_manifest=source.manifest,
        source=without(source.tensors(), FROZEN),
        final_manifest=final.manifest,
        final=without(final.tensors(), FROZEN),
    )


def finish_study(coordinator: Coordinator, fleet: Fleet) -> None:
    folder, study, state = coordinator.folder, coordinator.study, coordinator.state
    sites = [site for site in fleet.roster.members if site in state.history.visited]
    fleet.announce("Collecting the sites' figures", sites)
    replies = fleet.gather(
        dict.fromkeys(sites, score_request(coordinator)),
        ScoreReply,
        lambda _, reply: screen_scores(reply, state.bundle.manifest.classes),
    )
    meta_trained = {site for record in state.history.rounds for site in record.sites}
    results = Results(
        study=study.name,
        synthetic=study.synthetic,
        split="held-out",
        seed=study.seed,
        history=state.history,
        unanswered=tuple(site for site in sites if site not in replies),
        sites=tuple(
            SiteResult(
                name=site,
                role="meta-training" if site in meta_trained else "joins later",
                stages={stage: replies[site].stages[stage] for stage in get_args(ScoredStage)},
                gain=replies[site].gain,
            )
            for site in sites
            if site in replies and replies[site].stages
        ),
    )
    write_report(results, folder.results, folder.report)
    write_file(folder.finished, "")
