use serde_json::{Value, json};

use crate::{ONE_NODE, Scratch, deployment, plan, refusal, totals};

#[test]
fn init_containers_and_sidecars_count_by_kubernetes_rules() {
    let pod = "
kind: Pod
metadata: {name: p}
spec:
  overhead: {cpu: 10m}
  initContainers:
    - {name: early, restartPolicy: Always, resources: {requests: {cpu: 100m, memory: 10Mi}}}
    - {name: migrate, resources: {requests: {cpu: 1, memory: 1Mi}}}
    - {name: late, restartPolicy: Always, resources: {requests: {cpu: 200m, memory: 20Mi}}}
  containers:
    - {name: a, resources: {requests: {cpu: 100m}, limits: {cpu: 4, memory: 100Mi}}}
    - {name: b, resources: {requests: {cpu: 0.1, memory: 200Mi}}}
";
    assert_eq!(totals(&plan(pod, ONE_NODE, &[])), json!([1, 1110, 330]));
}

#[test]
fn jobs_count_their_parallelism_and_gaps_take_defaults() {
    let list = "
kind: List
items:
  - {kind: Job, metadata: {name: j}, spec: {parallelism: 2, template: &t {spec: {containers: [{name: c}]}}}}
  - {kind: CronJob, metadata: {name: j}, spec: {jobTemplate: {spec: {parallelism: 3, template: *t}}}}
";
    let plan = plan(list, ONE_NODE, &["--default-cpu", "100m", "--default-memory", "8Mi"]);
    assert_eq!(totals(&plan), json!([5, 500, 40]));
    assert_eq!(plan["missing"].as_array().unwrap().len(), 4);
    assert_eq!(plan["workloads"][1]["name"], "default/CronJob/j");
}

#[test]
fn compose_reads_merges_legacy_keys_and_variables() {
    let compose = "
x-small: &small {deploy: {replicas: 2, resources: {limits: {cpus: '0.5', memory: 1G}, reservations: {memory: 64M}}}}
services:
  a: {<<: *small, image: a}
  b: {cpus: 1, mem_limit: '${SIMUSCALE_TEST_UNSET:-256m}'}
  c: {deploy: {mode: global, placement: {constraints: [node.role == manager]}}}
";
    let plan = plan(compose, ONE_NODE, &[]);
    assert_eq!(totals(&plan), json!([3, 2000, 384]));
    assert_eq!(plan["not_modelled"], json!(["c: constraint node.role == manager"]));
}

#[test]
fn sam_resolves_globals_parameters_and_mappings() {
    let sam = "
Parameters: {Size: {Default: 1024}, Stage: {Default: prod}}
Mappings: {Sizes: {prod: {big: 2048}}}
Globals: {Function: {MemorySize: 256}}
Resources:
  A: {Type: 'AWS::Serverless::Function', Properties: {Role: !GetAtt Role.Arn}}
  B: {Type: 'AWS::Serverless::Function', Properties: {MemorySize: !Ref Size}}
  C: {Type: 'AWS::Serverless::Function', Properties: {MemorySize: !FindInMap [Sizes, !Ref Stage, big]}}
  D: {Type: 'AWS::Lambda::Function'}
  E: {Type: 'AWS::S3::Bucket'}
";
    assert_eq!(totals(&plan(sam, ONE_NODE, &[])), json!([4, 0, 256 + 1024 + 2048 + 128]));
}

#[test]
fn oam_traits_scale_and_size_a_component() {
    let oam = "
apiVersion: core.oam.dev/v1beta1
kind: Application
spec:
  components:
    - name: web
      type: webservice
      properties: {cpu: '0.5', memory: 1Gi}
      traits: [{type: scaler, properties: {replicas: 3}}, {type: resource, properties: {cpu: 2}}]
";
    assert_eq!(totals(&plan(oam, ONE_NODE, &[])), json!([3, 6000, 3072]));
}

#[test]
fn a_folder_is_read_whole_and_strangers_are_named() {
    let scratch = Scratch::new();
    let windows = format!("\u{feff}{}", deployment("a", 1, "cpu: 1", "").replace('\n', "\r\n"));
    scratch.file("app/a.YAML", &windows);
    scratch.file("app/deep/b.yml", &deployment("b", 2, "cpu: 1", ""));
    scratch.file("app/settings.json", r#"{"colour": "red"}"#);
    let nodes = scratch.file("nodes.yaml", ONE_NODE);
    let (_, text) = scratch.run(&scratch.path("app"), &nodes, "plan.json", &[]).unwrap();
    let plan: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(totals(&plan), json!([3, 3000, 0]));
    assert!(plan["not_modelled"][0].as_str().unwrap().contains("settings.json"));
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let fine = deployment("web", 1, "cpu: 1", "");
    for (app, cause) in [
        (deployment("web", 1, "cpu: lots", ""), "Deployment web: container main: cpu: \"lots\""),
        (fine.replace("replicas: 1", "replicas: -1"), "replicas"),
        (deployment("web", 4_000_000_000, "", ""), "limit"),
        (fine.replace("Deployment", "daemonset"), "spells this kind DaemonSet"),
        (fine.repeat(2), "defined twice"),
        ("kind: Deployment\nmetadata: {name: web}".into(), "has no containers"),
        ("kind: Service".into(), "no workload"),
        ("[".repeat(100_000), "not valid YAML"),
    ] {
        let message = refusal(&app, ONE_NODE, &[]);
        assert!(message.contains(cause), "{message}");
    }
}
