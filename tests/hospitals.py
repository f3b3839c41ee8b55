"""A deployment in one process, with the real server app and a clock that only pretends to wait."""

import shutil
import threading
import time
from collections import Counter
from types import SimpleNamespace

from flwr.app import Context, Error, Message, RecordDict
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.task_identity import TaskIdentity

from locum.client.federation.answers import answer
from locum.client.federation.policy import Policy
from locum.client.folder import SiteConfig, SiteFolder
from locum.common.config import override, write_stored
from locum.common.data.opening import open_table
from locum.common.flower.envelope import seal, unseal
from locum.common.protocol.messages import SumRequest
from locum.common.protocol.peers import read_peers
from locum.common.study import read_study
from locum.common.system.state_folders import exclusive
from locum.server import app
from locum.server.deploy.certificates import TlsFiles
from locum.server.deploy.registry import Member, Registry
from locum.server.deploy.status import server_status
from locum.server.folder import Endpoint, ServerConfig, ServerFolder
from locum.server.study import calls, fleet, outcome, roster, series, visits
from locum.server.study.checkpoint import Checkpoint
from locum.simulations.preparation import introduce
from tests.support import source_cache

_QUIET_SECONDS, _MOST_MESSAGES = 130, 200


class Killed(BaseException):
    """Ends the server where it stands, past every handler."""


class _AtRest(BaseException):
    pass


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        if threading.current_thread() is threading.main_thread():
            self.now += 20 * seconds
        else:  # An earlier test's call may still be waiting for a reply that was lost.
            time.sleep(seconds)


def pretend_to_wait(monkeypatch):
    """Replies are then fetched at once, and not in threads, so every run takes the same course."""
    clock = Clock()
    for module in (calls, fleet, outcome, roster, series, visits):
        monkeypatch.setattr(module, "time", clock)

    def thread(target, args, daemon):
        return SimpleNamespace(start=lambda: target(*args))

    monkeypatch.setattr(calls, "threading", SimpleNamespace(Thread=thread))
    return clock


def step_of(request):
    return getattr(request, "step", None) if request.kind == "sum_request" else request.kind


class Hospitals:
    """It is also the server's Grid. Each site has 60 images of its own."""

    def __init__(self, root, data, source, clock, names, /, **settings):
        self.clock, self.away, self.sent, self._replies = clock, set(), [], []
        self.after_answer = lambda site, request, reply: reply  # Returning None loses the reply.
        self.stop_before, self._last = None, 0
        settings = {"rap": {"rounds": 0}, "sap": {"steps": 2}, **settings}
        lenient = {"secure": True, "pool_tolerance": 1, "patience": 30, "reply_timeout": 60}
        settings["federation"] = lenient | settings.get("federation", {})
        study = override(read_study(data / "study.toml"), sites=[{"name": n} for n in names])
        self.server = ServerFolder(root / "server")
        endpoint = Endpoint(hosts=["localhost"], port=1, listen="127.0.0.1")
        config = {"study": override(study, **settings), "source_data": data / "source"}
        config |= {"endpoint": endpoint, "cache": source_cache(data)}
        write_stored(self.server.config_file, ServerConfig(**config))
        shutil.copy(source, self.server.source)
        TlsFiles(self.server.tls).make_authority()
        TlsFiles(self.server.tls).issue(endpoint.hosts)

        self.sites, self.rows = {name: SiteFolder(root / name) for name in names}, {}
        for number, (name, folder) in enumerate(self.sites.items()):
            camera, start = ("warm", "cool", "dim")[number % 3], 60 * (number // 3)
            self.rows[name] = open_table(data / camera).rows[start : start + 60]
            config = SiteConfig(name=name, images=folder.root / "images.txt", settle_seconds=0)
            folder.write_settings(config, Policy.sharing(["all"]))
            config.images.write_text("\n".join(str(sample.path) for sample in self.rows[name]))
        introduce(self.sites)
        self._keys = read_peers(folder.peers).keys
        members = {name: Member(state="admitted", public_key=k) for name, k in self._keys.items()}
        write_stored(self.server.registry, Registry(sites=members))
        self._stays = dict.fromkeys(names, 0)

    def configure(self, name, policy=None, **settings):
        folder = self.sites[name]
        chosen = override(folder.policy(), **policy or {})
        folder.write_settings(folder.config.model_copy(update=settings), chosen)
        self.sites[name] = SiteFolder(folder.root)

    def label(self, name, count=60, images_each=1, **policy):
        rows = [
            f"{sample.path},{sample.label},Zoltan{number // images_each},train"
            for number, sample in enumerate(self.rows[name][:count])
        ]
        table = self.sites[name].root / "labels.csv"
        table.write_text("\n".join(["image,label,patient,split", *rows]))
        self.configure(name, policy, labels=table)

    def restart(self, name):
        self._stays[name] += 1

    def kill_at(self, steps):
        """The first time that each step comes, it kills site b, and the server after site c."""
        seen = Counter()

        def kill(site, request, reply):
            seen[site, step_of(request)] += 1
            if step_of(request) in steps and seen[site, step_of(request)] == 1:
                if site == "b":
                    return None
                if site == "c":
                    raise Killed
            return reply

        self.after_answer = kill

    def drop_out(self, name, step, after_rounds=0):
        """The site takes this step, and is gone for good before its reply leaves."""

        def drop(site, request, reply):
            is_due = len(self.server.history().rounds) >= after_rounds
            if (site, step_of(request)) == (name, step) and is_due:
                return self.away.add(name)
            return reply

        self.after_answer = drop

    def come_back(self):
        self.away, self.after_answer = set(), lambda site, request, reply: reply

    def run(self, stop_before=None):
        """Until the study rests, or is about to send this step or (site, step). Gives the kills."""
        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
        self.stop_before, kills = stop_before, 0
        while True:
            self._last = self.clock.now
            try:
                app.app(self, Context(1, 1, {}, RecordDict(), {"dir": str(self.server.root)}))
                return kills
            except Killed:
                kills += 1
            except _AtRest:
                return kills

    def ask_for_sum(self, request, names, part, step="mask"):
        """As a server that heeds no rule. Gives each site's refusal to take the step, or None."""
        offers = {name: answer(self.sites[name], request).offers[part] for name in names}
        demand = SumRequest(step=step, sums={part: offers})
        return [getattr(answer(self.sites[name], demand), "problem", None) for name in names]

    def last_round_request(self):
        return [request for _, request, _ in self.sent if request.kind == "round_request"][-1]

    @property
    def status(self):
        with exclusive(self.server.root):  # as if the server were running
            return server_status(self.server)

    @property
    def summed(self):
        """The series and the sites of each round that brought updates."""
        return [f"{r.series}{''.join(r.sites)}" for r in self.server.history().training_rounds]

    @property
    def state(self):
        return Checkpoint.load(self.server)

    @property
    def batches(self):
        return [("".join(b.parts), b.state) for b in self.server.history().batches]

    def replies(self, step):
        return [(site, reply) for site, request, reply in self.sent if step_of(request) == step]

    def get_nodes(self):
        if self.clock.now > self._last + _QUIET_SECONDS:
            raise _AtRest
        return [
            NodeInfo(
                node_id=node, public_key=key.encode(), last_activated_at=str(self._stays[name])
            )
            for node, (name, key) in enumerate(self._keys.items(), 10)
            if name not in self.away
        ]

    def push_messages(self, messages):
        [message] = messages
        name = list(self.sites)[message.metadata.dst_node_id - 10]
        folder = self.sites[name]
        request = unseal(message.content, folder.audit, "server")
        if self.stop_before in (step_of(request), (name, step_of(request))):
            raise _AtRest
        assert len(self.sent) < _MOST_MESSAGES, "the study goes round in circles"
        reply = answer(folder, request)
        if request.kind != "hello_request":  # Those never end.
            self.sent.append((name, request, reply))
            self._last = self.clock.now
        if reply := self.after_answer(name, request, reply):
            self._replies.append(Message(seal(reply, folder.audit, "server"), reply_to=message))
        else:  # As Flower answers for a site that has died.
            self.restart(name)
            self._replies.append(Message(Error(0, "gone"), reply_to=message))
        return [len(self._replies) - 1]

    def pull_messages(self, ids):
        return [self._replies[number] for number in ids]
