//! AWS SAM and CloudFormation templates: one pod for each function.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Draft, Importer, Stated};
use crate::model::{MIB, Workload};
use crate::selector::{NodeTerm, Requirement};
use crate::yaml::{entries, is_stated, text};

const LAMBDA_DEFAULT_MIB: u64 = 128;

pub(super) struct Sam;

impl Importer for Sam {
    fn recognises(&self, document: &Value) -> bool {
        document["Resources"].is_object()
    }

    fn import(&self, template: &Value, draft: &mut Draft) -> Result<()> {
        for (name, resource) in entries(&template["Resources"])? {
            let globals = match resource["Type"].as_str().unwrap_or_default() {
                "AWS::Serverless::Function" => &template["Globals"]["Function"],
                "AWS::Lambda::Function" => &Value::Null,
                "AWS::Serverless::Application" | "AWS::CloudFormation::Stack" => {
                    draft.app.not_modelled.push(format!("the nested stack {name} is not read"));
                    continue;
                }
                _ => continue,
            };
            let function = function(name, resource, globals, template, draft);
            draft.app.workloads.push(function.with_context(|| format!("function {name}"))?);
        }
        Ok(())
    }
}

fn function(
    name: &str,
    resource: &Value,
    globals: &Value,
    template: &Value,
    draft: &mut Draft,
) -> Result<Workload> {
    let own = &resource["Properties"];
    let property = |key| if own[key].is_null() { &globals[key] } else { &own[key] };
    let mut workload = Workload {
        name: name.into(),
        kind: "Function".into(),
        replicas: 1,
        image: text(&own["ImageUri"]),
        ..Workload::default()
    };
    let size = property("MemorySize");
    let memory_mib = if size.is_null() {
        Some(LAMBDA_DEFAULT_MIB)
    } else {
        resolve(size, template).and_then(|figure| figure.parse::<u16>().ok()).map(u64::from)
    };
    if memory_mib.is_none() {
        workload.not_modelled.push(format!("MemorySize {size}, which gives no number of MiB"));
    }
    let stated = Stated { cpu_millicores: None, memory_bytes: memory_mib.map(|mib| mib * MIB) };
    workload.request = draft.complete(stated, name, None);

    // Most tags are bookkeeping, so they steer a function to like-labelled nodes but bar none.
    let maps = [&globals["Tags"], &own["Tags"]].into_iter().filter_map(Value::as_object);
    let tags: std::collections::BTreeMap<_, _> = maps.flatten().collect();
    for (key, value) in tags {
        let wish = resolve(value, template).map(|value| Requirement::equals(key, &value));
        workload.preferred.extend(wish.map(|wish| (NodeTerm::on_labels(vec![wish]), 1)));
    }
    for key in ["ProvisionedConcurrencyConfig", "Architectures", "EphemeralStorage"] {
        if is_stated(property(key)) {
            workload.not_modelled.push(key.into());
        }
    }
    if is_stated(&resource["Condition"]) {
        workload.not_modelled.push("Condition (taken as true)".into());
    }
    Ok(workload)
}

/// A literal, a parameter's default or a mapping's entry. The YAML reader drops tags, so
/// `!Ref Size` arrives as the word `Size` and `!FindInMap [a, b, c]` as a list.
fn resolve(value: &Value, template: &Value) -> Option<String> {
    let value = ["Ref", "Fn::FindInMap"].iter().find_map(|key| value.get(key)).unwrap_or(value);
    if let Some(path) = value.as_array() {
        let step = |map, key| Value::get(map, resolve(key, template)?);
        return text(path.iter().try_fold(&template["Mappings"], step)?);
    }
    let word = text(value)?;
    match template["Parameters"].get(word.trim_start_matches("${").trim_end_matches('}')) {
        Some(parameter) => text(&parameter["Default"]),
        None => Some(word),
    }
}
