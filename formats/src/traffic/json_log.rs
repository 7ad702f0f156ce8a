//! Logs with one JSON object a line: nginx, Envoy, k6 and container runtimes' wrappers.

use serde_json::{Map, Value};

use super::{Entry, access_log, fields};
use crate::input::{Clock, Fault, Unit, field_name};

pub(super) const K6_METRIC: &str = "http_req_duration";

/// nginx quotes its numbers, and others do not.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// `None` for a line that belongs in the log but is no request.
pub(super) fn parse(line: &str, clock: &mut Clock) -> Result<Option<Entry>, Fault> {
    let object: Map<String, Value> = serde_json::from_str(line.trim_end_matches(','))
        .map_err(|_| Fault::Skip("is not a JSON object"))?;
    if let Some(Value::String(inner)) = object.get("log") {
        let inner = inner.trim();
        return if inner.starts_with('{') {
            parse(inner, clock)
        } else {
            access_log::parse(inner, clock)
        };
    }
    if let (Some(metric), Some(kind), Some(data)) =
        (object.get("metric"), object.get("type"), object.get("data"))
    {
        return (metric == K6_METRIC && kind == "Point").then(|| k6_point(data, clock)).transpose();
    }

    let (names, values): (Vec<String>, Vec<&Value>) =
        object.iter().map(|(key, value)| (field_name(key), value)).unzip();
    let (time, is_start) =
        fields::time(&names).ok_or(Fault::Skip("has no key such as time or start_time"))?;
    let has = |name: &str| names.iter().any(|known| known == name);
    let is_envoy = has("start_time") || has("response_flags");
    let latency_s = fields::latency(&names).and_then(|field| {
        let written = text(values[field.index]);
        let (number, own_unit) = Unit::split_value(&written);
        let unit = own_unit.or(field.unit).or(is_envoy.then_some(Unit::Ms))?;
        number.parse().ok().map(|number| unit.to_seconds(number))
    });
    let status = fields::STATUSES.iter().find_map(|name| fields::find(&names, name));
    Ok(Some(Entry {
        stamp_s: clock.read(&text(values[time.index]))?,
        marks_end: !is_start && !is_envoy,
        latency_s,
        is_served: status.is_none_or(|field| fields::was_served(&text(values[field.index]))),
    }))
}

fn k6_point(data: &Value, clock: &mut Clock) -> Result<Entry, Fault> {
    Ok(Entry {
        stamp_s: clock.read(&text(&data["time"]))?,
        marks_end: true,
        latency_s: data["value"].as_f64().map(|ms| ms / 1e3),
        is_served: fields::was_served(&text(&data["tags"]["status"])),
    })
}
