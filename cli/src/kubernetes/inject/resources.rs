//! The sidecar's CPU and memory, such that a pod of the Guaranteed class stays in it.

use anyhow::{Context, ensure};
use planner::quantity;
use serde_json::{Value, json};

use super::port::all_containers;

#[derive(clap::Args)]
pub(super) struct SidecarResources {
    /// Its CPU request [default: 20m; 200m in a Guaranteed pod]
    #[arg(long, value_name = "QUANTITY")]
    cpu: Option<String>,
    /// Its CPU limit [default: none; the request in a Guaranteed pod]
    #[arg(long, value_name = "QUANTITY")]
    cpu_limit: Option<String>,
    /// Its memory request [default: 32Mi; 128Mi in a Guaranteed pod]
    #[arg(long, value_name = "QUANTITY")]
    memory: Option<String>,
    /// Its memory limit [default: 256Mi; the request in a Guaranteed pod]
    #[arg(long, value_name = "QUANTITY")]
    memory_limit: Option<String>,
}

struct Resource {
    name: &'static str,
    parse: fn(&str) -> anyhow::Result<u64>,
    request: &'static str,
    limit: Option<&'static str>,
    /// Both the request and the limit.
    guaranteed: &'static str,
}

const CPU: Resource = Resource {
    name: "cpu",
    parse: quantity::millicores,
    request: "20m",
    limit: None,
    guaranteed: "200m",
};
const MEMORY: Resource = Resource {
    name: "memory",
    parse: quantity::bytes,
    request: "32Mi",
    limit: Some("256Mi"),
    guaranteed: "128Mi",
};

impl Resource {
    /// `side` is `requests` or `limits`.
    fn stated(&self, container: &Value, side: &str) -> Option<String> {
        let figure = &container["resources"][side][self.name];
        figure.as_str().map(Into::into).or(figure.as_number().map(ToString::to_string))
    }

    /// A request that is left out equals the limit.
    fn is_guaranteed(&self, container: &Value) -> bool {
        let amount = |side| self.stated(container, side).map(|it| (self.parse)(&it).ok());
        let limit = amount("limits").flatten();
        limit.is_some() && amount("requests").is_none_or(|request| request == limit)
    }
}

impl SidecarResources {
    /// A container's `resources`. `pod` is without the sidecar, and `earlier` is that or null.
    pub(super) fn for_pod(&self, pod: &Value, earlier: &Value) -> anyhow::Result<Value> {
        let is_guaranteed = all_containers(pod)
            .all(|container| CPU.is_guaranteed(container) && MEMORY.is_guaranteed(container));
        let mut resources = json!({});
        for (resource, request, limit) in
            [(CPU, &self.cpu, &self.cpu_limit), (MEMORY, &self.memory, &self.memory_limit)]
        {
            let name = resource.name;
            let kept = |side| resource.stated(earlier, side);
            let (request, limit) = if is_guaranteed {
                let kept = kept("limits").filter(|_| resource.is_guaranteed(earlier));
                let both = request.clone().or(limit.clone()).or(kept);
                let both = both.unwrap_or(resource.guaranteed.into());
                (both.clone(), Some(limit.clone().unwrap_or(both)))
            } else {
                (
                    request.clone().or(kept("requests")).unwrap_or(resource.request.into()),
                    limit.clone().or(kept("limits")).or(resource.limit.map(Into::into)),
                )
            };
            let requested = (resource.parse)(&request).with_context(|| format!("--{name}"))?;
            if let Some(limit) = limit {
                let most = (resource.parse)(&limit).with_context(|| format!("--{name}-limit"))?;
                ensure!(requested <= most, "--{name} {request} is above --{name}-limit {limit}");
                ensure!(
                    !is_guaranteed || requested == most,
                    "its pods are Guaranteed, and would not be with --{name}-limit above --{name}; give only one"
                );
                resources["limits"][name] = limit.into();
            }
            resources["requests"][name] = request.into();
        }
        Ok(resources)
    }
}
