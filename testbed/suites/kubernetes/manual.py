"""The commands of docs/kubernetes.md, run as they are written."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

from rig.checks import check, eventually, wait_for
from rig.hosts import BINARIES, REPOSITORY, Daemon, output
from rig.kube import IMAGE, NODE_ADDRESS, Cluster
from rig.roles import Table
from rig.traffic import failures

from .workloads import PATIENCE_S, Shop, Workload

PROMETHEUS_PORT = 9090
QUIET_RPS, BUSY_RPS = 1, 9
LOWERED_MAXIMUM = 3


class Reader:
    """Someone with a copy of the repository, whose kubectl is set to a namespace."""

    def __init__(self, folder: Path, namespace: str) -> None:
        self.folder = folder / f"reader-{namespace}"
        self.folder.mkdir()
        (self.folder / "kubernetes").symlink_to(REPOSITORY / "kubernetes")
        config = Path(os.environ["KUBECONFIG"]).read_text()
        config = config.replace("user: admin}", f"user: admin, namespace: {namespace}}}")
        (self.folder / "kubeconfig").write_text(config)
        self._variables = {
            **os.environ,
            "PATH": f"{BINARIES}:{os.environ['PATH']}",
            "KUBECONFIG": str(self.folder / "kubeconfig"),
            "IMAGE": IMAGE,
            "PROMETHEUS": f"http://prometheus.monitoring:{PROMETHEUS_PORT}",
        }

    def follow(self, heading: str) -> None:
        """Runs the last block of commands under a heading."""
        manual = (REPOSITORY / "docs/kubernetes.md").read_text()
        section = re.split(r"\n##+ ", manual.split(f"# {heading}\n")[1])[0]
        self.run(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[-1])

    def run(self, commands: str) -> None:
        shell = ["bash", "-euo", "pipefail", "-c", commands]
        subprocess.run(shell, cwd=self.folder, env=self._variables, check=True)


def start_prometheus(cluster: Cluster, folder: Path) -> None:
    """It scrapes the example's pods, with the labels that discovery in a cluster would give."""
    targets: dict[str, Table] = {}

    def list_target(pod: Table) -> None:
        name, status = pod["metadata"]["name"], pod["status"]
        targets.pop(name, None)
        if status["phase"] == "Running":
            labels = {"namespace": pod["metadata"]["namespace"], "pod": name}
            targets[name] = {"targets": [f"{status['podIP']}:8080"], "labels": labels}
        (folder / "targets.new").write_text(json.dumps(list(targets.values())))
        (folder / "targets.new").replace(folder / "targets.json")

    cluster.watch("/api/v1/namespaces/scraped/pods", list_target)
    files = [{"files": ["targets.json"], "refresh_interval": "5s"}]
    job = {"job_name": "pods", "scrape_interval": "5s", "file_sd_configs": files}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
    flags += [f"--web.listen-address={NODE_ADDRESS}:{PROMETHEUS_PORT}"]
    Daemon(folder / "prometheus.log", ["prometheus", *flags], cwd=folder)
    cluster.serve_from_node("prometheus", "monitoring", PROMETHEUS_PORT)


def from_shadow_to_active(cluster: Cluster, folder: Path, namespace: str, way: str) -> None:
    reader, api = Reader(folder, namespace), Workload(Shop(cluster, namespace), "api")
    exit_codes: set[int] = set()

    def note_exits(pod: Table) -> None:
        status = pod["status"]
        for it in status.get("containerStatuses", []) + status.get("initContainerStatuses", []):
            ended = it["state"].get("terminated")
            # The kubelet gives this reason, and 137, for a pod that was deleted before it started.
            if ended and ended.get("reason") != "ContainerStatusUnknown":
                exit_codes.add(ended["exitCode"])

    def wait_for_rollout() -> None:
        waiting = ["rollout", "status", "deployment/api", f"--timeout={2 * PATIENCE_S}s"]
        output("kubectl", f"--namespace={namespace}", *waiting)

    cluster.watch(f"/api/v1/namespaces/{namespace}/pods", note_exits)
    reader.follow("Try it beside an HPA")
    api.wait_until_serving(2)
    traffic = api.traffic(QUIET_RPS)
    reader.follow(way)
    wait_for_rollout()
    api.wait_until_seen()
    eventually(
        f"{way}: beside the HPA it compares its counts with those used",
        lambda: (api.status()["shadow"] or {}).get("meanRecommended"),
        PATIENCE_S,
    )
    check(f"{way}: and writes none", api.counts == [1, 2], api.counts)

    reader.follow("Let it act")
    eventually(f"{way}: it takes over", lambda: api.condition("Scaling")["status"] == "True")
    traffic.rps = BUSY_RPS
    eventually(
        f"{way}: a load step scales out",
        lambda: cluster.ready_endpoints("api", namespace) >= 4,
        PATIENCE_S,
    )
    time.sleep(10)
    # After so steep a step, `auto` may keep the pods for many minutes. This also stops busy ones.
    lowered = json.dumps({"spec": {"maxReplicas": LOWERED_MAXIMUM}})
    reader.run(f"kubectl patch latencyscaler api --type merge -p '{lowered}'")
    eventually(
        f"{way}: a lower maximum scales in under that load",
        lambda: len(cluster.pods("api", namespace, stopping=True)) <= LOWERED_MAXIMUM,
        PATIENCE_S,
    )
    traffic.rps = QUIET_RPS
    old = {pod.name for pod in cluster.pods("api", namespace)}
    reader.run("kubectl rollout restart deployment/api")
    wait_for_rollout()
    wait_for(
        "the old pods are gone",
        lambda: old.isdisjoint(pod.name for pod in cluster.pods("api", namespace, stopping=True)),
        PATIENCE_S,
    )
    requests = traffic.finish()
    claim = f"{way}: none of {len(requests)} requests failed over a rollout and {api.counts}"
    check(claim, not failures(requests), failures(requests)[:5])
    check(f"{way}: every container ended well", exit_codes == {0}, exit_codes)
    eventually(
        f"{way}: an Event records each change",
        lambda: len(api.events("ScaledOut") + api.events("ScaledIn")) >= len(api.counts) - 2,
    )
    status = api.status()
    check(
        f"{way}: the status has thresholds and a reason",
        status["thresholds"] and status["message"],
        status,
    )
    reader.run("kubectl delete latencyscaler,deployment api")


def with_gitops(folder: Path) -> None:
    """The component must give what `inject` prints, and the API server must take that."""
    reader = Reader(folder, "shop")
    manifest = (REPOSITORY / "cli/samples/gitops.yaml").read_text()
    manifest = manifest.replace(", {name: metrics, containerPort: 9102}", "")
    (reader.folder / "app.yaml").write_text(manifest)
    reader.follow("With GitOps")
    (reader.folder / "kustomization.yaml").write_text(
        "resources: [app.yaml]\ncomponents: [simuscale]"
    )
    reader.run("""
        accepted() { kubectl apply --dry-run=server --validate=strict -o json -f -; }
        kubectl kustomize | accepted > built.json
        simuscale kubernetes inject app.yaml --image "$IMAGE" | accepted > printed.json
    """)

    def specs(file: str) -> Table:
        objects = json.loads((reader.folder / file).read_text())["items"]
        return {f"{it['kind']} {it['metadata']['name']}": it["spec"] for it in objects}

    built = specs("built.json")
    check("Kustomize builds what inject prints", built == specs("printed.json"))
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "checkout"}}
    spec = built["Deployment checkout"]["template"]["spec"]
    dry_run = ["kubectl", "create", "--dry-run=server", "-o=jsonpath={.status.qosClass}", "-f-"]
    quality = output(*dry_run, stdin=json.dumps({**pod, "spec": spec}))
    check("a Guaranteed pod stays Guaranteed", quality == "Guaranteed", quality)
