use serde_json::json;

use crate::{ONE_NODE, Scratch, avoiding, deployment, placed, plan, refusal, workload};

const TIERS: &str = "resources:
- {name: cloud, cpu: 8, memory: 8Gi, labels: {tier: cloud, zone: a, generation: 5}}
- {name: edge, cpu: 2, memory: 8Gi, labels: {tier: edge, zone: a, generation: 2}}
- {name: gpu, cpu: 16, memory: 8Gi, labels: {zone: b}, taints: ['gpu=yes:NoSchedule']}";

#[test]
fn each_objective_picks_its_own_nodes() {
    let nodes = "resources:
- {name: cheap, cpu: 8, memory: 8Gi, cost: 0.5}
- {name: few-cores, cpu: 1, memory: 9Gi, cost: 1}
- {name: little-memory, cpu: 9, memory: 1Gi, cost: 1}
- {name: small, cpu: 2, memory: 2Gi, cost: 1}
- {name: many-cores, cpu: 64, memory: 4Gi, cost: 1}
- {name: much-memory, cpu: 4, memory: 64Gi, cost: 1}
- {name: large, cpu: 32, memory: 32Gi, cost: 1}";
    for (objective, node) in [
        ("least-cost", "cheap"),
        ("least-idle-cpu", "few-cores"),
        ("least-idle-memory", "little-memory"),
        ("least-idle-both", "small"),
        ("most-idle-cpu", "many-cores"),
        ("most-idle-memory", "much-memory"),
        ("most-idle-both", "large"),
    ] {
        let plan = plan(
            &deployment("w", 1, "cpu: 1, memory: 1Gi", ""),
            nodes,
            &["--objective", objective],
        );
        assert_eq!((placed(&plan), &plan["status"]), (format!("w@{node}*1"), &json!("optimal")));
    }
}

#[test]
fn a_users_preference_outranks_the_objective_and_a_manifests_breaks_ties() {
    let three = deployment("w", 3, "cpu: 1", "");
    assert_eq!(placed(&plan(&three, TIERS, &[])), "w@cloud*3");
    assert_eq!(placed(&plan(&three, TIERS, &["--prefer", "edge"])), "w@cloud*1 w@edge*2");
    assert!(refusal(&three, TIERS, &["--prefer", "moon"]).contains("no node has such a label"));

    let wish = "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: \
        [{weight: 5, preference: {matchExpressions: [{key: generation, operator: Lt, values: [3]}]}}]}}";
    assert_eq!(placed(&plan(&deployment("w", 2, "cpu: 1", wish), TIERS, &[])), "w@edge*2");
    assert_eq!(placed(&plan(&deployment("w", 3, "cpu: 1", wish), TIERS, &[])), "w@cloud*3");
}

#[test]
fn a_taint_bars_all_but_those_who_tolerate_it() {
    let barred = plan(&deployment("w", 1, "cpu: 12", ""), TIERS, &[]);
    assert_eq!(barred["status"], "infeasible");
    assert_eq!(
        barred["unplaced"][0]["reason"],
        "too little CPU on 2 of 3 nodes; untolerated taint gpu on 1 of 3 nodes"
    );
    let tolerant = deployment("w", 1, "cpu: 12", "tolerations: [{key: gpu, operator: Exists}]");
    assert_eq!(placed(&plan(&tolerant, TIERS, &[])), "w@gpu*1");
}

#[test]
fn replicas_are_kept_apart_by_flag_zone_or_host_port() {
    let two = deployment("w", 2, "cpu: 1", "");
    assert_eq!(placed(&plan(&two, TIERS, &["--apart", "w"])), "w@cloud*1 w@edge*1");
    let on_port = two.replace("name: main", "name: main, ports: [{hostPort: 80}]");
    assert_eq!(placed(&plan(&on_port, TIERS, &[])), "w@cloud*1 w@edge*1");
    let by_zone = plan(&deployment("w", 2, "cpu: 1", &avoiding("w", "zone")), TIERS, &[]);
    assert_eq!(
        by_zone["shortfalls"],
        json!(["w has 2 replicas, and at most 1 can run on cloud, edge"])
    );
}

#[test]
fn daemonsets_take_their_room_first() {
    let daemon = |cpu| workload("DaemonSet", "d", 1, cpu, "");
    let crowded = plan(&(daemon("cpu: 1") + &deployment("w", 9, "cpu: 1", "")), TIERS, &[]);
    assert_eq!((&crowded["status"], &crowded["pods"]), (&json!("infeasible"), &json!(9)));
    assert!(crowded["shortfalls"][0].as_str().unwrap().starts_with("at least 1000m more CPU"));
    assert_eq!(
        plan(&daemon("cpu: 3"), TIERS, &[])["unplaced"][0]["reason"],
        "no room or port on edge"
    );
}

#[test]
fn what_is_not_modelled_is_named() {
    let app = deployment("w", 1, "nvidia.com/gpu: 1", "topologySpreadConstraints: [{maxSkew: 1}]");
    assert_eq!(
        plan(&app, ONE_NODE, &[])["not_modelled"],
        json!(["w: resource nvidia.com/gpu", "w: topologySpreadConstraints"])
    );
}

#[test]
fn a_backtests_peak_sets_the_replicas() {
    for content in [
        "time_s,replicas,rps\n0,2,1\n1,7,9\n2,3,1\n",
        "My backtest\n\nTime_s;Replicas\n0;2\n;\n1;7.0\n",
        r#"{"policies": [{"peak_replicas": 7}, {"peak_replicas": 9}]}"#,
    ] {
        let scratch = Scratch::new();
        let peak = format!("w={}", scratch.file("backtest", content));
        assert_eq!(plan(&deployment("w", 1, "", ""), ONE_NODE, &["--peak", &peak])["pods"], 7);
    }
}
