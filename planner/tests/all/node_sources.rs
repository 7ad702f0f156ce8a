use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::{Scratch, deployment, placed, plan, refusal};

#[test]
fn a_bare_memory_figure_is_megabytes_and_labels_stay_words() {
    let nodes = "resources: [{name: n, cpu: 1.5, memory: 1000, labels: {country: no}}]";
    let app = |memory| deployment("w", 1, memory, "nodeSelector: {country: 'no'}");
    assert_eq!(plan(&app("memory: 1G"), nodes, &[])["status"], "optimal");
    assert_eq!(plan(&app("memory: 1000Mi"), nodes, &[])["status"], "infeasible");
    assert!(
        refusal(&app(""), "resources: [{name: n, cpu: 1}]", &[])
            .contains("node n: memory is missing")
    );
}

#[test]
fn kubectl_nodes_offer_what_is_allocatable_unless_cordoned() {
    let nodes = "
kind: List
items:
- {kind: Node, metadata: {name: a}, status: {capacity: {cpu: 9, memory: 1Gi}, allocatable: {cpu: 1900m, memory: 1Gi}}}
- {kind: Node, metadata: {name: b}, status: {allocatable: {cpu: 9, memory: 900Ki, pods: '2'}}}
- {kind: Node, metadata: {name: c}, spec: {unschedulable: true}, status: {allocatable: {cpu: 9, memory: 1Gi}}}";
    assert_eq!(placed(&plan(&deployment("w", 3, "cpu: 1", ""), nodes, &[])), "w@a*1 w@b*2");
}

fn plan_on_fleet(status: &'static str, body: Value) -> anyhow::Result<Value> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    let coordinator = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}").unwrap();
        head
    });
    let scratch = Scratch::new();
    let app =
        scratch.file("app.yaml", &deployment("w", 1, "cpu: 1", "nodeSelector: {cluster: edge}"));
    let (_, text) = scratch.run(&app, &url, "plan.json", &[])?;
    assert_eq!(coordinator.join().unwrap()[0], "GET /api/v1/nodes HTTP/1.1");
    Ok(serde_json::from_str(&text)?)
}

#[test]
fn the_live_fleet_is_read_without_its_silent_nodes() {
    let node = |name, cluster, age_s| json!({"name": name, "cluster": cluster, "cpu_cores": 2.0, "memory_bytes": 1 << 30, "labels": {}, "age_s": age_s});
    let fleet =
        json!([node("gone", "edge", 900.0), node("far", "cloud", 1.0), node("near", "edge", 1.0)]);
    let plan = plan_on_fleet("200 OK", fleet).unwrap();
    assert_eq!(placed(&plan), "w@near*1");
    assert_eq!(plan["not_modelled"], json!(["node gone is left out: silent for 900 s"]));

    let refused = plan_on_fleet("401 Unauthorized", json!({})).unwrap_err();
    assert!(format!("{refused:#}").contains("SIMUSCALE_TOKEN"));
}
