use clap::Parser;
use serde_json::json;

use super::*;

const MANIFEST: &str = "
kind: Deployment
metadata: {name: api.v2, annotations: {mode: '0644', enabled: 'yes'}}
spec:
  template:
    metadata: {labels: {app: api}}
    spec:
      initContainers: [{name: migrate}]
      containers:
        - name: app
          ports: [{name: http, containerPort: 8080}, {name: metrics, containerPort: 9000}]
          readinessProbe: {httpGet: {port: http}}
---
kind: Service
spec: {selector: {app: api}, ports: [{port: 80, targetPort: 8080}, {port: 9000}]}
---
kind: Service
spec: {selector: {app: other}, ports: [{port: 8080}]}
";
const GITOPS: &str = include_str!("../../../samples/gitops.yaml");
const HEADLESS: &str = include_str!("../../../samples/headless.yaml");
const ROLLOUT: &str = include_str!("../../../samples/rollout-ref.yaml");
const SHARED: &str = include_str!("../../../samples/shared-service.yaml");

#[derive(Parser)]
struct InjectCli {
    #[command(flatten)]
    args: InjectArgs,
}

fn parse(text: &str) -> Vec<Value> {
    yaml::documents(text, yaml::Dialect::Kubernetes).unwrap()
}

fn rewritten(objects: &[Value], flags: &str) -> anyhow::Result<Rewritten> {
    let words = ["", "-", "--image=i"].into_iter().chain(flags.split_whitespace());
    inject(objects, &InjectCli::parse_from(words).args)
}

/// Also checks that a second run, on what was printed and without the flags, changes nothing.
fn injected(text: &str, flags: &str) -> Vec<Value> {
    let objects = rewritten(&parse(text), flags).unwrap().objects;
    let printed = serde_saphyr::to_string_multiple(&objects).unwrap();
    let workload = flags.split(' ').find(|flag| flag.starts_with("--workload")).unwrap_or("");
    assert_eq!(rewritten(&parse(&printed), workload).unwrap().objects, objects);
    objects
}

fn refusal(text: &str, flags: &str) -> String {
    format!("{:#}", rewritten(&parse(text), flags).err().unwrap())
}

fn sidecar_of(workload: &Value) -> &Value {
    items(&workload["spec"]["template"]["spec"]["initContainers"]).last().unwrap()
}

fn assert_has_arguments(workload: &Value, expected: &[&str]) {
    let arguments = &sidecar_of(workload)["args"];
    assert!(expected.iter().all(|word| items(arguments).any(|it| it == word)), "{arguments}");
}

#[test]
fn the_name_moves_to_the_sidecars_port_and_all_else_stays() {
    let mut objects = injected(MANIFEST, "--port=http");
    let expected =
        ["--service=$(POD_NAMESPACE)_api_v2", "--upstream=$(POD_IP):8080", "--listen=[::]:15180"];
    assert_has_arguments(&objects[0], &expected);
    objects[0]["spec"]["template"]["spec"]["initContainers"].as_array_mut().unwrap().pop();
    let expected = MANIFEST
        .replace("name: http, ", "")
        .replace("containerPort: 9000}", "containerPort: 9000}, {name: http, containerPort: 15180}")
        .replace(
            "{port: http}}",
            "{port: 8080}}\n          lifecycle: {preStop: {httpGet: {path: /drain, port: 15181}}}",
        )
        .replace("targetPort: 8080", "targetPort: http");
    assert_eq!(objects, parse(&expected));
}

#[test]
fn a_second_run_keeps_each_setting_that_it_does_not_give() {
    let flags = "--port=http --timeout=90s --cpu=50m --memory-limit=1Gi --bind=0.0.0.0 \
                 --nats=nats://bus --nats-secret=login --cluster=east --ignore=/a/* --ignore=/$b";
    let objects = rewritten(&injected(MANIFEST, flags), "--cpu-limit=2").unwrap().objects;
    let timeout = format!("--timeout={}", common::units::Seconds(90.0));
    let kept = [&timeout, "--listen=0.0.0.0:15180", "--nats=nats://bus", "--cluster=east"];
    assert_has_arguments(&objects[0], &kept);
    assert_has_arguments(&objects[0], &["--ignore=/a/*,/$$b"]);
    let sidecar = sidecar_of(&objects[0]);
    assert_eq!(sidecar["envFrom"][0]["secretRef"]["name"], "login");
    assert_eq!(
        sidecar["resources"],
        json!({"requests": {"cpu": "50m", "memory": "32Mi"}, "limits": {"cpu": "2", "memory": "1Gi"}})
    );
}

#[test]
fn a_sidecar_of_version_0_1_is_brought_up_to_date() {
    let released = include_str!("../../../samples/injected-v0.1.yaml");
    let objects = injected(released, "");
    assert_has_arguments(&objects[0], &["--upstream=$(POD_IP):8080", "--listen=[::]:15180"]);
    assert_eq!(sidecar_of(&objects[0])["ports"], Value::Null);
    assert_eq!(
        objects[0]["spec"]["template"]["spec"]["containers"][0]["ports"],
        json!([{"containerPort": 8080}, {"name": "http", "containerPort": 15180}])
    );
}

#[test]
fn a_sibling_keeps_its_traffic_or_is_named() {
    let said = refusal(SHARED, "--workload=cart-stable");
    assert!(said.contains("Service cart also serves Deployment cart-canary"), "{said}");

    let named = SHARED.replace("{containerPort", "{name: web, containerPort");
    let objects = injected(&named, "--workload=cart-stable");
    assert_eq!(objects[0]["spec"]["ports"], json!([{"port": 8080, "targetPort": "web"}]));
    assert_eq!(objects[2], parse(&named)[2]);

    let elsewhere = named.replace(
        "2, ports: [{name: web, containerPort: 8080",
        "2, ports: [{name: web, containerPort: 81",
    );
    assert!(refusal(&elsewhere, "--workload=cart-stable").contains("name port 8080 `web` there"));
}

#[test]
fn a_headless_service_is_refused_alone_and_named_beside_another() {
    assert!(refusal(HEADLESS, "").contains("Service ledger is headless"));
    let front = "---\nkind: Service\nspec: {selector: {app: ledger}, ports: [{port: 9000}]}";
    let given = parse(&format!("{HEADLESS}{front}"));
    let Rewritten { objects, notes } = rewritten(&given, "").unwrap();
    assert_eq!(objects[0], given[0]);
    assert_eq!(objects[2]["spec"]["ports"][0]["targetPort"], "grpc");
    assert!(notes[0].starts_with("Service ledger is headless"), "{notes:?}");
}

#[test]
fn a_rollouts_pods_report_under_its_name() {
    for flags in ["", "--workload=cart", "--workload=cart-template"] {
        assert_has_arguments(&injected(ROLLOUT, flags)[0], &["--service=$(POD_NAMESPACE)_cart"]);
    }
}

#[test]
fn network_policies_admit_the_sidecar_and_let_it_report() {
    let client = |name: &str, to: &str| {
        let rule =
            format!("{{to: [{{podSelector: {to}}}], ports: [{{port: 8000, endPort: 8100}}]}}");
        let spec = format!("{{podSelector: {{matchLabels: {{app: web}}}}, egress: [{rule}]}}");
        format!("---\nkind: NetworkPolicy\nmetadata: {{name: {name}}}\nspec: {spec}\n")
    };
    let ours = client("ours", "{matchExpressions: [{key: app, operator: In, values: [checkout]}]}");
    let other = client("other", "{matchLabels: {app: cart}}");
    let objects = injected(&format!("{GITOPS}{ours}{other}"), "--port=http");
    let proxy = json!({"port": 15180, "protocol": "TCP"});
    assert_eq!(objects[3]["spec"]["ingress"], json!([{"ports": [{"port": 8080}, proxy]}]));
    assert_eq!(objects[5]["spec"]["egress"][0]["ports"][1], proxy);
    assert_eq!(objects[6], parse(&other)[0]);
    let namespace = json!({"matchLabels": {"kubernetes.io/metadata.name": "simuscale"}});
    let to_nats = json!({
        "podSelector": {"matchLabels": {"app": "checkout"}},
        "policyTypes": ["Egress"],
        "egress": [{"to": [{"namespaceSelector": namespace}], "ports": [{"port": 4222, "protocol": "TCP"}]}],
    });
    assert_eq!(objects[7]["spec"], to_nats);

    // A policy on egress would cut an unconfined pod off from everything else.
    let open = injected(&GITOPS.replace("[Ingress, Egress]", "[Ingress]"), "--port=http");
    assert_eq!(open.len(), parse(GITOPS).len());
    let by_name = injected(&GITOPS.replace("[{port: 8080}]", "[{port: http}]"), "--port=http");
    assert_eq!(by_name[3]["spec"]["ingress"][0]["ports"][1]["port"], 8080);
}

#[test]
fn another_plugins_policy_on_the_port_is_named() {
    let policy = "---\nkind: CiliumNetworkPolicy\nmetadata: {name: web}\nspec: {ports: ['8080']}";
    let manifest = format!("{MANIFEST}{policy}");
    assert!(refusal(&manifest, "--port=http").contains("CiliumNetworkPolicy web names port 8080"));
    injected(&manifest.replace("'8080'", "'8080', '15180'"), "--port=http");
}

#[test]
fn a_guaranteed_pod_stays_guaranteed() {
    let respelled = GITOPS.replace("limits: {cpu: 500m", "limits: {cpu: 0.5");
    for (flags, cpu) in [("--port=http", "200m"), ("--port=http --cpu-limit=1", "1")] {
        let both = json!({"cpu": cpu, "memory": "128Mi"});
        let objects = injected(&respelled, flags);
        assert_eq!(sidecar_of(&objects[0])["resources"], json!({"requests": both, "limits": both}));
    }
    assert!(refusal(GITOPS, "--port=http --cpu=1 --cpu-limit=2").contains("are Guaranteed"));
}

#[test]
fn a_refusal_names_the_workload_and_the_remedy() {
    assert_eq!(
        refusal(MANIFEST, ""),
        "Deployment api.v2: it has the ports 8080, 9000; choose one with --port"
    );
    assert!(refusal(&[MANIFEST; 2].join("---"), "").ends_with("choose one with --workload"));
    assert!(refusal(MANIFEST, "--workload=web").ends_with("named web"));
    assert!(refusal(MANIFEST, "--port=http --memory=lots").contains("--memory: \"lots\" is not"));
    for (old, new, cause) in [
        ("[{name: migrate}]", "3", "initContainers"),
        ("initContainers:", "hostNetwork: true\n      initContainers:", "hostNetwork"),
        ("name: http,", "name: http, hostPort: 80,", "hostPort"),
    ] {
        assert!(refusal(&MANIFEST.replace(old, new), "--port=http").contains(cause));
    }
}

#[test]
fn a_port_that_speaks_no_plain_http_is_refused() {
    for (from, to, cause) in [
        ("name: http,", "name: https-api,", "the name `https-api`"),
        ("{port: http}", "{port: 8080, scheme: HTTPS}", "readinessProbe speaks HTTPS"),
        ("targetPort: 8080", "targetPort: 8080, appProtocol: HTTPS", "appProtocol `HTTPS`"),
    ] {
        let said = refusal(&MANIFEST.replace(from, to), "--port 8080");
        assert!(said.contains(cause) && said.contains("--prometheus"), "{said}");
    }
    injected(&MANIFEST.replace("port: 80,", "name: https, port: 443,"), "--port 8080");
}
