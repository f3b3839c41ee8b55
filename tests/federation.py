"""A server and its sites in one process, with every message passed through its envelope."""

import shutil

from locum.client.federation.answers import answer
from locum.client.federation.policy import Policy
from locum.client.folder import SiteConfig, SiteFolder
from locum.common.config import override, write_stored
from locum.common.flower.envelope import seal, unseal
from locum.common.protocol.history import RoundRecord
from locum.common.protocol.messages import HelloRequest
from locum.common.protocol.summands import UPDATES
from locum.common.study import read_study
from locum.server.folder import ServerConfig, ServerFolder
from locum.server.study.coordinator import Coordinator
from locum.server.study.rounds import round_request, take_update
from locum.server.study.secure_sums import Total
from locum.server.study.visits import finish_visit, visit_request
from tests.support import source_cache


class Federation:
    def __init__(self, root, sites, source_bundle, **settings):
        study = override(read_study(sites / "study.toml"), **settings)
        self.server = ServerFolder(root / "server")
        config = ServerConfig(study=study, source_data=sites / "source", cache=source_cache(sites))
        write_stored(self.server.config_file, config)
        shutil.copy(source_bundle, self.server.source)
        self.coordinator = Coordinator(self.server)
        self.sites = {site.name: SiteFolder(root / site.name) for site in study.sites}
        for name, folder in self.sites.items():
            config = SiteConfig(name=name, images=sites / name, settle_seconds=0)
            folder.write_settings(config, Policy.sharing(["all"]))

    def ask(self, name, request):
        server, site = self.server.audit, self.sites[name].audit
        reply = answer(self.sites[name], unseal(seal(request, server, name), site, "server"))
        return unseal(seal(reply, site, "server"), server, name)

    def hello(self, name):
        return self.ask(name, HelloRequest())

    def update(self, name):
        """The site's reply to the next round, whose updates come unmasked."""
        request = round_request(self.coordinator, name, self.hello(name).encoder, True, False)
        return self.ask(name, request)

    def round(self):
        """Take the study through one, and give its record."""
        coordinator, sites = self.coordinator, self.coordinator.study.rap_sites
        totals = [Total(UPDATES, {s: None}, self.update(s).updates[UPDATES].numpy()) for s in sites]
        number = len(coordinator.state.history.rounds) + 1
        record = RoundRecord(round=number, series=1, sites=sites)
        coordinator.publish(take_update(coordinator, coordinator.state, totals, record))
        return coordinator.state.history.rounds[-1]

    def visit(self, name):
        """Bring the head to a site, and give the reply."""
        reply = self.ask(name, visit_request(self.coordinator, name))
        finish_visit(self.coordinator, name, reply)
        return reply
