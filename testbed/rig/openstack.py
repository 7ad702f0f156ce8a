"""Real Keystone and Heat on loopback, with no Nova, Neutron or Octavia."""

import json
import os
import sqlite3
import urllib.error
import urllib.request
from contextlib import closing
from pathlib import Path
from typing import Any

from .checks import wait_for
from .hosts import REPOSITORY, Daemon, output
from .roles import Table

KEYSTONE = "http://127.0.0.1:25000/v3"
HEAT = "http://127.0.0.1:28004"
PASSWORD = "for-tests-only"

_KEYSTONE_CONF = """
[DEFAULT]
transport_url = fake:/
[database]
connection = sqlite:///{run}/keystone.db
[cache]
enabled = true
backend = oslo_cache.dict
[identity]
password_hash_rounds = 4
[token]
expiration = {token_life_s}
[fernet_tokens]
key_repository = {run}/fernet
[fernet_receipts]
key_repository = {run}/fernet
[credential]
key_repository = {run}/credential
"""
_ADMIN = f"""auth_type = password
auth_url = {KEYSTONE}
username = admin
password = {PASSWORD}
user_domain_id = default"""
_HEAT_CONF = f"""
[DEFAULT]
host = test
transport_url = fake:/
auth_encryption_key = 0123456789abcdef0123456789abcdef
environment_dir = {{run}}/empty
template_dir = {{run}}/empty
plugin_dirs = {{run}}/empty
stack_user_domain_id = default
stack_domain_admin = admin
stack_domain_admin_password = {PASSWORD}
[database]
connection = mysql+pymysql://root@127.0.0.1:23306/heat
[paste_deploy]
api_paste_config = {{venv}}/etc/heat/api-paste.ini
[clients_keystone]
auth_uri = {KEYSTONE}
[trustee]
{_ADMIN}
[keystone_authtoken]
{_ADMIN}
project_name = admin
project_domain_id = default
www_authenticate_uri = {KEYSTONE}
interface = public
token_cache_time = -1
"""
_MARIADB = """/usr/sbin/mariadbd --no-defaults --user=root --bind-address=127.0.0.1 --port=23306
    --skip-grant-tables --skip-name-resolve --feedback=OFF --innodb-flush-log-at-trx-commit=0"""


def request(method: str, url: str, token: str = "", body: Table | None = None) -> tuple[Any, str]:
    """The answer, and the token that came with it."""
    headers = {"Content-Type": "application/json", "Accept": "application/json"}
    headers |= {"X-Auth-Token": token} if token else {}
    asked = urllib.request.Request(
        url, json.dumps(body).encode() if body else None, headers, method=method
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(asked) as response:
            return json.loads(text) if (text := response.read())[
                :1
            ] == b"{" else None, response.headers.get("X-Subject-Token", "")
    except urllib.error.HTTPError as error:
        raise OSError(f"{method} {url}: {error.code} {error.read()[:600]!r}") from None


class User:
    """One whose project has the same name."""

    def __init__(self, name: str) -> None:
        self._name = name
        issued = self._log_in()
        self.id, self.project_id = issued["user"]["id"], issued["project"]["id"]

    def _log_in(self) -> Table:
        named = {"name": self._name, "domain": {"id": "default"}}
        identity = {"methods": ["password"], "password": {"user": {**named, "password": PASSWORD}}}
        body = {"auth": {"identity": identity, "scope": {"project": named}}}
        answer, self.token = request("POST", f"{KEYSTONE}/auth/tokens", body=body)
        return dict(answer["token"])

    def call(self, method: str, url: str, body: Table | None = None) -> Any:
        # Tokens are short-lived here, and Heat goes on using the one that began an action.
        if method != "GET":
            self._log_in()
        try:
            return request(method, url, self.token, body)[0]
        except OSError:
            self._log_in()
            return request(method, url, self.token, body)[0]

    def create(self, kind: str, **fields: str) -> str:
        return str(self.call("POST", f"{KEYSTONE}/{kind}s", {kind: fields})[kind]["id"])


def start(folder: Path, token_life_s: int) -> User:
    """Gives `demo`, who is an ordinary member of a project."""
    venv, run = Path(os.environ["OPENSTACK_VENV"]), folder / "openstack"
    for name in ["empty", "db/heat"]:
        (run / name).mkdir(parents=True)
    (run / "keystone.conf").write_text(_KEYSTONE_CONF.format(run=run, token_life_s=token_life_s))
    (run / "heat.conf").write_text(_HEAT_CONF.format(run=run, venv=venv))
    serve: list[str | Path] = [venv / "bin/python", REPOSITORY / "testbed/openstack/serve.py"]

    places = [f"--datadir={run}/db", f"--socket={run}/db.sock", f"--tmpdir={run}"]
    Daemon(folder / "mariadb.log", [*_MARIADB.split(), *places]).wait_until_it_says(
        "ready for connections"
    )
    migrate_then_serve = f'{venv}/bin/heat-manage --config-file heat.conf db_sync && exec "$@"'
    heat = [*serve, "heat", "28004", "--config-file", run / "heat.conf"]
    Daemon(folder / "heat.log", ["sh", "-c", migrate_then_serve, "sh", *heat], cwd=run)

    manage: list[str | Path] = [
        venv / "bin/keystone-manage",
        "--config-file",
        run / "keystone.conf",
    ]
    manage += ["--log-file", folder / "keystone-manage.log"]
    output(*manage, "db_sync")
    for keys in ["fernet_setup", "credential_setup"]:
        output(*manage, keys, "--keystone-user=root", "--keystone-group=root")
    bootstrap = [f"password={PASSWORD}", "region-id=RegionOne", f"public-url={KEYSTONE}"]
    output(*manage, "bootstrap", *(f"--bootstrap-{option}" for option in bootstrap))
    with closing(sqlite3.connect(run / "keystone.db")) as database:
        database.execute("pragma journal_mode=wal")
    Daemon(
        folder / "keystone.log",
        [*serve, "keystone", "25000"],
        variables={"OS_KEYSTONE_CONFIG_DIR": str(run)},
    )
    _add_heat_and_demo(wait_for("Keystone answers", lambda: User("admin"), 180))
    demo = User("demo")
    wait_for("Heat answers", lambda: demo.call("GET", f"{HEAT}/v1/{demo.project_id}/stacks"), 180)
    return demo


def _add_heat_and_demo(admin: User) -> None:
    service = admin.create("service", type="orchestration", name="heat")
    url = f"{HEAT}/v1/%(project_id)s"
    admin.create("endpoint", service_id=service, interface="public", region_id="RegionOne", url=url)
    admin.create("role", name="heat_stack_user")
    roles = {role["name"]: role["id"] for role in admin.call("GET", f"{KEYSTONE}/roles")["roles"]}
    admin.call("PUT", f"{KEYSTONE}/domains/default/users/{admin.id}/roles/{roles['admin']}")
    project = admin.create("project", name="demo", domain_id="default")
    user = admin.create("user", name="demo", password=PASSWORD, domain_id="default")
    admin.call("PUT", f"{KEYSTONE}/projects/{project}/users/{user}/roles/{roles['member']}")
