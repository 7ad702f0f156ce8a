//! Writes the difference between two lists of objects as a Kustomize component.
//!
//! The patches are JSON patches, since Kustomize's merge replaces whole lists in a custom resource.
//! Each first tests what it relies on, so a build fails once the user's files no longer fit it.

use std::{fs, path::Path};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::manifest::title;

const HEADER: &str = "# Written by `simuscale kubernetes inject --kustomize`, which replaces it.\n";
const COMPONENT_FILE: &str = "kustomization.yaml";
const ADDED_FILE: &str = "added.yaml";
/// The keys by which an item of a list is told from its neighbours.
const ITEM_KEYS: [&str; 5] = ["name", "containerPort", "port", "from", "to"];

/// `after` begins with the objects of `before`, in their order.
pub(super) fn write_component(
    folder: &Path,
    before: &[Value],
    after: &[Value],
) -> anyhow::Result<()> {
    let mut patches = Vec::new();
    for (old, new) in before.iter().zip(after).filter(|(old, new)| old != new) {
        let mut operations = Vec::new();
        diff("", old, new, &mut operations);
        let lines: Vec<_> = operations.iter().map(|it| format!("- {it}\n")).collect();
        patches.push(json!({"target": target(old)?, "patch": lines.concat()}));
    }
    let mut component = json!({
        "apiVersion": "kustomize.config.k8s.io/v1alpha1",
        "kind": "Component",
        "patches": patches,
    });
    let mut files = Vec::new();
    if let Some(added) = after.get(before.len()..).filter(|added| !added.is_empty()) {
        component["resources"] = json!([ADDED_FILE]);
        files.push((folder.join(ADDED_FILE), serde_saphyr::to_string_multiple(added)?));
    }
    files.push((folder.join(COMPONENT_FILE), serde_saphyr::to_string(&component)?));
    for (path, _) in &files {
        ensure!(
            !path.exists() || fs::read_to_string(path).is_ok_and(|text| text.starts_with(HEADER)),
            "{} is not one that inject wrote; give --kustomize a folder of its own",
            path.display()
        );
    }
    for (path, text) in files {
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(&path, format!("{HEADER}{text}")))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    eprintln!("List {} under `components` in your kustomization.yaml.", folder.display());
    Ok(())
}

fn target(object: &Value) -> anyhow::Result<Value> {
    let name = object["metadata"]["name"].as_str();
    let name = name.with_context(|| format!("a patch cannot find a {}", title(object)))?;
    // Kustomize reads the name as a regular expression.
    let mut target = json!({"kind": object["kind"], "name": name.replace('.', "[.]")});
    if let Some(namespace) = object["metadata"].get("namespace") {
        target["namespace"] = namespace.clone();
    }
    Ok(target)
}

fn diff(path: &str, old: &Value, new: &Value, operations: &mut Vec<Value>) {
    let test = |path: &str, value: &Value| json!({"op": "test", "path": path, "value": value});
    let below = |key: &str| format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
    match (old, new) {
        _ if old == new => {}
        (Value::Object(old_map), Value::Object(new_map)) => {
            for (key, value) in new_map {
                diff(&below(key), &old[key], value, operations);
            }
            for key in old_map.keys().filter(|key| !new_map.contains_key(*key)) {
                operations.push(json!({"op": "remove", "path": below(key)}));
            }
        }
        (Value::Array(old_items), Value::Array(new_items))
            if old_items.len() <= new_items.len() =>
        {
            for (index, (old, new)) in old_items.iter().zip(new_items).enumerate() {
                let place = below(&index.to_string());
                for key in ITEM_KEYS.iter().filter(|key| old != new && old.get(**key).is_some()) {
                    operations.push(test(&format!("{place}/{key}"), &old[*key]));
                }
                diff(&place, old, new, operations);
            }
            for item in &new_items[old_items.len()..] {
                operations.push(json!({"op": "add", "path": below("-"), "value": item}));
            }
        }
        _ => {
            // A test for null passes where there is no such key.
            operations.push(test(path, old));
            let verb = if old.is_null() { "add" } else { "replace" };
            operations.push(json!({"op": verb, "path": path, "value": new}));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_tests_the_items_that_it_changes_and_the_keys_that_it_adds() {
        let old = json!({"list": [{"name": "a"}, {"name": "b", "gone": 1}]});
        let new = json!({"list": [{"name": "a"}, {"name": "b", "x/y": 2}, 3]});
        let mut operations = Vec::new();
        diff("", &old, &new, &mut operations);
        let expected = json!([
            {"op": "test", "path": "/list/1/name", "value": "b"},
            {"op": "test", "path": "/list/1/x~1y", "value": null},
            {"op": "add", "path": "/list/1/x~1y", "value": 2},
            {"op": "remove", "path": "/list/1/gone"},
            {"op": "add", "path": "/list/-", "value": 3},
        ]);
        assert_eq!(json!(operations), expected);
    }

    #[test]
    fn only_a_component_of_ours_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let write = || write_component(folder.path(), &[], &[json!({"kind": "NetworkPolicy"})]);
        write().and_then(|()| write()).unwrap();
        let own = folder.path().join(COMPONENT_FILE);
        fs::write(&own, "resources: [app.yaml]").unwrap();
        assert!(write().unwrap_err().to_string().ends_with("a folder of its own"));
        assert_eq!(fs::read_to_string(own).unwrap(), "resources: [app.yaml]");
    }
}
