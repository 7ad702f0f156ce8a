"""The servers of configs/nats, with SimuScale's roles and with clients that overstep."""

import json
from pathlib import Path

from rig.checks import check, eventually, suite, wait_for
from rig.hosts import SIMUSCALE, attempt
from rig.nats import Site, serve
from rig.nats_client import Client
from rig.nkeys import Nkey
from rig.roles import Role, Table, demo_process, example, write_config
from rig.traffic import Traffic, failures

ADDRESSES = {"hub": "127.0.0.2", "edge-a": "127.0.0.3", "edge-b": "127.0.0.4", "cloud": "127.0.0.5"}
GATEWAY = "127.0.0.1:8080"
THRESHOLDS = "simuscale.control.edge-a.thresholds.api"
DESIRED = "simuscale.control.edge-a.replicas.api"
REPORTS = "simuscale.telemetry.edge-a.service.api.password"
DECISIONS = "simuscale.decision.edge-a.service.api"
REPLICAS = 2


class Security:
    def __init__(self, folder: Path) -> None:
        self.folder, self.site = folder, Site(folder, ADDRESSES)
        self.roles: list[Role] = []
        self.secrets = [file.read_text().strip() for file in folder.glob("site/*/*.password")]
        site, self.nkey = self.site, Nkey(folder, "U")
        # The shipped file, with one more agent, who logs in as the manual describes.
        leaf = site.folder / "edge-a/nats.conf"
        before, after = leaf.read_text().split("user: agent, password: $PASSWORD_agent")
        permissions = after[: after.index("\n    }")]
        by_nkey = f"nkey: {self.nkey.public}{permissions}\n}}\n{{\n"
        leaf.write_text(f"{before}{by_nkey}user: agent, password: $PASSWORD_agent{after}")
        self.servers = {name: site.serve(name) for name in ("hub", "edge-a", "edge-b")}

        config: Table = example("coordinator") | {"bus": site.bus("hub", "coordinator")}
        self.coordinator = self.role("coordinator", "coordinator", config)
        config = example("autoscaler") | {"bus": site.bus("edge-a", "autoscaler")}
        config["bus"]["encoding"] = "json"
        config["service"][0]["replicas"] = {"min": REPLICAS, "max": REPLICAS}
        self.autoscaler = self.role("autoscaler", "autoscaler", config)
        service = {"name": "api", "listen": GATEWAY, "process": demo_process("constant:20ms")}
        bus = site.bus("edge-a", "agent") | {"encoding": "json"}
        self.gateway = self.agent("password", bus, service)

    def role(self, name: str, kind: str, config: Table) -> Role:
        self.roles.append(Role(self.folder, name, kind, config, log_level="trace"))
        return self.roles[-1]

    def agent(self, name: str, bus: Table, *services: Table) -> Role:
        node = {"name": name, "listen": f"127.0.0.1:{9100 + len(self.roles)}"}
        config = {"cluster": "edge-a", "bus": bus, "node": node, "service": list(services)}
        return self.role(name, "agent", config)

    def secret_file(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def logins(self) -> None:
        tls, password = self.site.tls("edge-a"), self.site.password("edge-a", "agent")
        self.secrets += [self.nkey.seed, "not-the-password"]
        self.agent("nkey", tls | {"nkey_file": self.secret_file("seed", self.nkey.seed)})
        self.agent("url", tls | {"url": f"tls://agent:{password}@{ADDRESSES['edge-a']}:4222"})
        wrong = self.agent("wrong", tls | {"user": "agent", "password": "not-the-password"})
        untrusting = self.site.bus("edge-a", "agent")
        del untrusting["ca_file"]
        no_authority = self.agent("no-authority", untrusting)
        eventually(
            "agents log in by password file, by nkey and by a password in the URL",
            lambda: (
                {node["name"] for node in self.coordinator.api("nodes")}
                == {"password", "nkey", "url"}
            ),
        )
        for claim, agent, cause in [
            ("a wrong password", wrong, "authorization"),
            ("an unknown authority", no_authority, "certificate"),
        ]:
            agent.wait_until_it_says("cannot reach")
            is_named = cause in agent.said().lower() and not agent.metric("bus_connected")
            check(f"{claim} is refused, and the log names the remedy", is_named, agent.said())
            agent.stop()
        eventually("the roles work within their permissions", lambda: not self.coordinator.doctor())
        said = self.servers["edge-a"].said() + self.servers["hub"].said()
        check("no server has refused them a subject", "Violation - " not in said, said)
        operator = write_config(self.folder / "me.toml", {"bus": self.site.bus("hub", "operator")})
        done = attempt(SIMUSCALE, "doctor", "--config", operator)
        check("doctor passes with an operator's login", done.returncode == 0, done.stdout)

    def credentials_file(self) -> None:
        """Credentials files need a server in operator mode, whose users are in their JWTs."""
        operator, account, user = (Nkey(self.folder, kind) for kind in "OAU")
        unlimited = {"subs": -1, "data": -1, "payload": -1}
        limits = {**unlimited, "conn": -1}
        account_jwt = operator.issue(account, {"type": "account", "limits": limits})
        allowed = {"pub": {"allow": ["simuscale.telemetry.>"]}, **unlimited}
        jwt = account.issue(user, {"type": "user", **allowed})
        self.secrets += [user.seed, jwt]
        config = self.site.folder / "cloud/operator-mode.conf"
        config.write_text(f"""
            listen: "{ADDRESSES["cloud"]}:4222"
            tls {{ cert_file: server.crt, key_file: server.key, timeout: 5 }}
            operator: "{operator.issue(operator, {"type": "operator"})}"
            resolver: MEMORY
            resolver_preload {{ {account.public}: "{account_jwt}" }}
        """)
        serve(self.folder / "nats-operator-mode.log", config)
        file = self.secret_file("agent.creds", user.credentials(jwt))
        agent = self.agent("creds", self.site.tls("cloud") | {"credentials_file": file})
        eventually(
            "an agent logs in by credentials file", lambda: agent.metric("bus_published_total")
        )

    def permissions(self) -> None:
        for server, user, subjects in [
            ("edge-a", "agent", [THRESHOLDS, DESIRED, DECISIONS, "$KV.simuscale_leases.edge-a"]),
            ("edge-a", "agent", ["simuscale.control.edge-a.overrides.api"]),
            ("edge-a", "autoscaler", [THRESHOLDS, REPORTS]),
            ("hub", "coordinator", [DESIRED, REPORTS]),
            ("hub", "operator", [THRESHOLDS, DESIRED]),
        ]:
            client = Client(self.site, server, user)
            for subject in subjects:
                answer = client.publish(subject, b"{}")
                check(f"{user} cannot publish {subject}", "Permissions Violation" in answer, answer)
        answer = Client(self.site, "edge-a", "agent").try_subscribing("simuscale.>")
        check("agent cannot listen to everything", "Permissions Violation" in answer, answer)

        # Order is kept, so the second message shows that the first has had its chance.
        other = Client(self.site, "edge-b", "autoscaler")
        other.publish(DECISIONS, b'{"v": 99}')
        other.publish("simuscale.decision.edge-b.service.api", b"{")
        wait_for("edge-b is heard", lambda: refused(self.coordinator, "malformed"))
        check(
            "one cluster cannot speak for another", not refused(self.coordinator, "newer_version")
        )

    def bad_messages(self) -> None:
        operator = Client(self.site, "hub", "operator")
        targets = [
            (self.autoscaler, "agent", REPORTS),
            (self.coordinator, "autoscaler", DECISIONS),
        ]
        samples = {subject: operator.next_message(subject) for _, _, subject in targets}
        samples[DESIRED] = Client(self.site, "edge-a", "agent").next_message(DESIRED)
        traffic = Traffic(GATEWAY, 10)
        for role, user, subject in [*targets, (self.gateway, "autoscaler", DESIRED)]:
            sample, client = json.loads(samples[subject]), Client(self.site, "edge-a", user)
            repeated = {"version": 0} if subject == DESIRED else {}
            for kind, reason, payload in [
                ("a truncated", "malformed", samples[subject][:-20]),
                ("a deeply nested", "malformed", b"\x81\xa1x" + b"\x91" * 100_000),
                ("a newer", "newer_version", json.dumps(sample | {"v": 2}).encode()),
                ("a misplaced", "wrong_subject", json.dumps(sample | {"cluster": "x"}).encode()),
                ("a repeated", "", json.dumps(sample | repeated).encode()),
            ]:
                expect_refusal(role, client, subject, payload, kind, reason)

        # NATS itself refuses more than 1 MB unless it is told otherwise.
        with (self.site.folder / "edge-a/site.conf").open("a") as site:
            site.write("max_payload: 2MB\n")
        self.servers["edge-a"].stop()
        self.servers["edge-a"].start()
        client = wait_for("the leaf is back", lambda: Client(self.site, "edge-a", "agent"))
        client.next_message(DESIRED)
        huge = samples[REPORTS] + b" " * (1 << 20)
        expect_refusal(self.autoscaler, client, REPORTS, huge, "an oversized", "oversized")
        requests = traffic.finish()
        check(f"none of {len(requests)} requests failed meanwhile", not failures(requests))
        check("the replicas stay", self.gateway.metric("agent_replicas", state="ready") == REPLICAS)
        self.coordinator.order("pause", "api")
        eventually("orders still arrive", lambda: "paused: true" in self.autoscaler.said())

    def refused_publish(self) -> None:
        """An agent with an operator's login, then an autoscaler that lacks one permission."""
        agent = self.agent("misplaced", self.site.bus("hub", "operator"))
        eventually(
            "a refused publish is counted", lambda: agent.metric("bus_refused_publishes_total")
        )
        check("and logged with its subject", "simuscale.telemetry.edge-a.node" in agent.said())

        leaf = self.site.folder / "edge-a/nats.conf"
        leaf.write_text(leaf.read_text().replace('  "simuscale.control.*.replicas.*"\n', "\n"))
        self.servers["edge-a"].stop()
        self.servers["edge-a"].start()
        eventually(
            "doctor names an autoscaler whose publishes are refused",
            lambda: any(
                "publishes of the autoscaler" in text for text in self.coordinator.doctor()
            ),
        )

    def no_secret_in_logs(self) -> None:
        logs = [role.said() for role in self.roles]
        check("the logs are at a verbose level", any("DEBUG" in log for log in logs))
        pages = [role.get("/metrics") for role in self.roles if role.is_running()]
        leaks = [secret for secret in self.secrets if any(secret in text for text in logs + pages)]
        check(f"none of {len(self.secrets)} secrets is in a log or a metric", not leaks, leaks)


def refused(role: Role, reason: str) -> float:
    return role.metric("bus_refused_messages_total", **({"reason": reason} if reason else {}))


def expect_refusal(
    role: Role, client: Client, subject: str, payload: bytes, kind: str, reason: str
) -> None:
    before = refused(role, reason)
    client.publish(subject, payload)
    eventually(
        f"{kind} message on {subject} is counted", lambda: refused(role, reason) > before, 20
    )


def main() -> None:
    with suite("nats-security") as folder:
        security = Security(folder)
        security.logins()
        security.credentials_file()
        security.permissions()
        security.bad_messages()
        security.refused_publish()
        security.no_secret_in_logs()


main()
