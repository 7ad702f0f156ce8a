//! Questions about Kubernetes objects that are read as plain values.

use serde_json::Value;

/// Such as `Deployment api`.
pub(super) fn title(object: &Value) -> String {
    let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(Value::as_str);
    format!("{} {}", kind.unwrap_or("object"), name.unwrap_or("without a name"))
}

/// Anything but a list has no items.
pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn items_mut(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}

/// An object that names no namespace can be applied to any.
pub(super) fn may_share_namespace(one: &Value, other: &Value) -> bool {
    let [one, other] = [one, other].map(|object| &object["metadata"]["namespace"]);
    one == other || one.is_null() || other.is_null()
}

/// The `metadata` and `spec` of the pods that an object runs.
pub(super) fn pod_template(object: &Value) -> Option<&Value> {
    let template = object.pointer(planner::template_pointer(object["kind"].as_str()?))?;
    template["spec"]["containers"].is_array().then_some(template)
}

pub(super) fn is_tcp(port: &Value) -> bool {
    port.is_object() && port["protocol"].as_str().is_none_or(|protocol| protocol == "TCP")
}

pub(super) fn has_labels(labels: &Value, wanted: &Value) -> bool {
    wanted.as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
}

/// For a selector with `matchLabels` and `matchExpressions`. An empty one selects everything.
pub(super) fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |expression: &Value| {
        let label = &labels[expression["key"].as_str().unwrap_or_default()];
        let is_listed = items(&expression["values"]).any(|value| value == label);
        match expression["operator"].as_str() {
            Some("In") => is_listed,
            Some("NotIn") => !is_listed,
            Some("DoesNotExist") => label.is_null(),
            _ => !label.is_null(),
        }
    };
    has_labels(labels, &selector["matchLabels"]) && items(&selector["matchExpressions"]).all(holds)
}

/// Whether a reference such as `scaleTargetRef`, which `holder` has, names `object`.
pub(super) fn refers_to(holder: &Value, key: &str, object: &Value) -> bool {
    let reference = &holder["spec"][key];
    reference["name"].is_string()
        && reference["name"] == object["metadata"]["name"]
        && object["kind"] == reference["kind"].as_str().unwrap_or("Deployment")
        && may_share_namespace(holder, object)
}
