"""A real Prometheus scrapes every role, and has what the example rules and panels ask for."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from deployment import Deployment, free_address, get, until

EXAMPLES = Path("configs/prometheus")
EXAMPLE_ADDRESSES = {
    "coordinator": "127.0.0.1:9090",
    "autoscaler": "127.0.0.1:9092",
    "agent": "127.0.0.1:9091",
}
GRAFANA = Path("configs/grafana/dashboard.json")
GRAFANA_VARIABLES = {"$cluster": "edge|cloud", "$service": "api", "$__rate_interval": "1m"}


def start_prometheus(deployment: Deployment, addresses: dict[str, str]) -> str:
    """Runs the example configuration, faster and on our ports."""
    config = (EXAMPLES / "prometheus.yml").read_text().replace("15s", "1s")
    for role, example in EXAMPLE_ADDRESSES.items():
        config = config.replace(f'"{example}"', f'"{addresses[role]}"')
    (deployment.folder / "prometheus.yml").write_text(config)
    shutil.copy(EXAMPLES / "alerts.yml", deployment.folder)
    address = free_address()
    deployment.start(
        "prometheus",
        f"--config.file={deployment.folder}/prometheus.yml",
        f"--storage.tsdb.path={deployment.folder}/tsdb",
        f"--web.listen-address={address}",
        "--log.level=warn",
    )
    return f"http://{address}/api/v1"


def await_series(api: str, query: str) -> Any:
    url = f"{api}/query?{urlencode({'query': query})}"
    return until(query, lambda: json.loads(get(url))["data"]["result"])


def panel_queries() -> list[str]:
    panels = json.loads(GRAFANA.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    return [re.sub(r"\$\w+", lambda name: GRAFANA_VARIABLES[name[0]], query) for query in queries]


def main() -> None:
    with Deployment() as deployment:
        deployment.start_coordinator()
        # One replica more than there is room for, so that a condition is raised.
        addresses = deployment.start_cluster("edge", node_replicas=2, min_replicas=3, target="99%")
        # Its objective is on seconds, which has metrics of its own.
        deployment.start_cluster("cloud", node_replicas=1, min_replicas=1)
        addresses["coordinator"] = deployment.coordinator
        deployment.send_load(addresses["gateway"])
        api = start_prometheus(deployment, addresses)

        await_series(api, 'sum(up{job="simuscale"}) == 3')
        names = set(
            re.findall(
                r"simuscale_\w*\w\b(?!\*)",
                (EXAMPLES / "alerts.yml").read_text() + GRAFANA.read_text(),
            )
        )
        queries = panel_queries()
        assert names and queries
        for query in [
            *sorted(names),
            *queries,
            'ALERTS{alertname="SimuScaleCondition",condition="NoRoom"}',
        ]:
            await_series(api, query)
        rules = [
            rule
            for group in json.loads(get(f"{api}/rules"))["data"]["groups"]
            for rule in group["rules"]
        ]
        assert {rule["health"] for rule in rules} == {"ok"}, rules

        for role in EXAMPLE_ADDRESSES:
            assert get(f"http://{addresses[role]}/healthz") == "ok\n", role
            metrics = get(f"http://{addresses[role]}/metrics")
            subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    print(f"{len(names)} metrics, {len(queries)} panel queries and {len(rules)} rules work")


if __name__ == "__main__":
    main()
