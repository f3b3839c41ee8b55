"""A server and its sites in one process, with every message passed through its envelope."""

import shutil

from locum.client.federation.answers import answer
from locum.client.federation.policy import Policy
from locum.client.folder import SiteConfig, SiteFolder
from locum.common.config import override, write_stored
from locum.common.flower.envelope import seal, unseal
from locum.common.protocol.messages import HelloRequest
from locum.common.study import read_study
from locum.server.folder import ServerConfig, ServerFolder
from locum.server.study.coordinator import Coordinator
from locum.server.study.rounds import round_requests


class Federation:
    def __init__(self, root, sites, source_bundle, **settings):
        study = override(read_study(sites / "study.toml"), **settings)
        self.server = ServerFolder(root / "server")
        config = ServerConfig(study=study, source_data=sites / "source")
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

    def round_replies(self):
        holdings = {
            site: self.ask(site, HelloRequest()).holding
            for site in self.coordinator.study.rap_sites
        }
        requests = round_requests(self.coordinator, holdings)
        return {site: self.ask(site, request) for site, request in requests.items()}
