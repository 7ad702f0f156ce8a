use serde_json::{Value, json};

use crate::{deployment, export, placed, plan};

const NODES: &str = "resources:
- {name: a.example, cpu: 2, memory: 1Gi, labels: {tier: cloud}}
- {name: b, cpu: 1, memory: 1Gi, labels: {tier: edge}}";

fn manifests(app: &str) -> (String, Vec<Value>) {
    let (_, text) = export(app, NODES, "plan.yaml", &[]).unwrap();
    let objects = serde_saphyr::from_str_multiple(&text).unwrap();
    (text, objects)
}

#[test]
fn other_objects_and_fields_keep_their_meaning() {
    let data = json!({"a": "yes", "b": "0644", "c": "1e3", "d": "x\n  y\n", "e": "", "on": "null", "f": "1:30"});
    let settings = json!({"kind": "ConfigMap", "metadata": {"name": "settings"}, "data": data});
    let app =
        deployment("w", 1, "cpu: 2", "volumes: [{secret: {defaultMode: 0644, optional: yes}}]");
    let (_, objects) = manifests(&format!("{settings}\n{app}"));
    assert_eq!(objects[0], settings);
    let volume = &objects[1]["spec"]["template"]["spec"]["volumes"][0];
    assert_eq!(volume["secret"], json!({"defaultMode": 420, "optional": true}));
}

#[test]
fn a_deployment_on_two_nodes_is_split_by_its_counts() {
    let (_, objects) = manifests(&deployment("w", 3, "cpu: 1", ""));
    let parts: Vec<_> =
        objects.iter().map(|o| json!([o["metadata"]["name"], o["spec"]["replicas"]])).collect();
    assert_eq!(parts, [json!(["w", 2]), json!(["w-b", 1])]);
    assert_eq!(objects[0]["spec"]["selector"], json!({"matchLabels": {"app": "w"}}));
}

#[test]
fn an_autoscaled_workload_stays_whole_and_has_no_replicas() {
    let hpa =
        "---\nkind: HorizontalPodAutoscaler\nspec: {scaleTargetRef: {kind: Deployment, name: w}}";
    let (text, objects) = manifests(&(deployment("w", 3, "cpu: 1", "") + hpa));
    assert_eq!(objects.len(), 2);
    assert!(!text.contains("replicas") && text.contains("a.example"), "{text}");
}

#[test]
fn a_rollout_has_the_count_and_the_template_that_it_borrows_is_confined() {
    let rollout = "kind: Rollout\nmetadata: {name: cart}\n\
                   spec: {replicas: 3, workloadRef: {kind: Deployment, name: w}}\n";
    let app = format!("{rollout}{}", deployment("w", 0, "cpu: 1", ""));
    assert_eq!(placed(&plan(&app, NODES, &[])), "cart@a.example*2 cart@b*1");
    let (text, objects) = manifests(&app);
    let counts: Vec<_> = objects.iter().map(|object| &object["spec"]["replicas"]).collect();
    assert_eq!(counts, [3, 0]);
    assert!(text.contains("a.example"), "{text}");
}

#[test]
fn a_partial_plan_is_not_exported_for_deployment() {
    let error = export(&deployment("w", 4, "cpu: 1", ""), NODES, "plan.yaml", &[]).unwrap_err();
    assert!(format!("{error:#}").contains("not everything is placed"));
}

#[test]
fn version_1_of_each_format_is_unchanged() {
    let app = deployment("w", 3, "cpu: 1, memory: 128Mi", "");
    let written = |out| export(&app, NODES, out, &[]).unwrap().1;
    assert_eq!(written("plan.toml"), include_str!("../samples/scenario-v1.toml"));
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(parse(&written("plan.json")), parse(include_str!("../samples/plan-v1.json")));
}
