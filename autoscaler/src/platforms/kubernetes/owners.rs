//! Other autoscalers that point at the same target.

use common::spec::Mode;
use kube::{Client, ResourceExt, api::DynamicObject, runtime::watcher};

use super::{
    mirror::{Absent, Mirror},
    resource::{Binding, KIND, LatencyScaler, TargetRef, service_name},
};

/// KEDA comes first: it makes an HPA too, and deleting that one would not help.
const RIVALS: [(&str, &str, &str, Absent); 2] = [
    ("keda.sh", "v1alpha1", "ScaledObject", Absent::IsEmpty),
    ("autoscaling", "v2", "HorizontalPodAutoscaler", Absent::IsError),
];

#[derive(Clone, PartialEq)]
struct Rival {
    namespace: String,
    name: String,
    target: TargetRef,
    /// The service whose count is all that it scales by.
    relays: Option<String>,
}

/// Who sets a target's count.
#[derive(Debug, PartialEq)]
pub(super) enum Writer {
    Us,
    /// KEDA, which reads our count from the coordinator.
    Relay,
    /// Another autoscaler, by kind and name.
    Other(String),
}

/// The service in the URL of a ScaledObject's only trigger, if that is our route for KEDA.
fn relayed_service(object: &DynamicObject) -> Option<String> {
    let [trigger] = &object.data["spec"]["triggers"].as_array()?[..] else { return None };
    let (_, path) = trigger["metadata"]["url"].as_str()?.split_once("/api/v1/services/")?;
    Some(path.strip_suffix("/replicas")?.split_once('/')?.1.to_owned())
}

pub(super) struct Owners {
    rivals: [(&'static str, Mirror<Rival>); 2],
    scalers: Mirror<LatencyScaler>,
}

impl Owners {
    pub(super) fn watch(
        client: &Client,
        namespace: Option<&str>,
        scalers: Mirror<LatencyScaler>,
    ) -> Self {
        let rivals = RIVALS.map(|(group, version, kind, absent)| {
            let api = super::client::api(
                client,
                namespace,
                &super::client::api_resource(group, version, kind),
            );
            let reduce = |object: &DynamicObject| Rival {
                namespace: object.namespace().unwrap_or_default(),
                name: object.name_any(),
                target: TargetRef::of(object),
                relays: relayed_service(object),
            };
            (kind, Mirror::start(api, watcher::Config::default(), absent, reduce))
        });
        Self { rivals, scalers }
    }

    /// An error until every kind has been listed, so that nothing is written in ignorance.
    pub(super) async fn of(&self, ours: &Binding) -> anyhow::Result<Writer> {
        let service = service_name(&ours.namespace, &ours.name);
        let is_on_our_target = |namespace: &str, target: &TargetRef| {
            namespace == ours.namespace && target.is_same_as(&ours.target)
        };
        for (kind, mirror) in &self.rivals {
            let found = mirror.read(|rivals| {
                let rival =
                    rivals.values().find(|it| is_on_our_target(&it.namespace, &it.target))?;
                let is_relay = rival.relays.as_deref() == Some(&*service);
                Some(if is_relay {
                    Writer::Relay
                } else {
                    Writer::Other(format!("{kind} {}", rival.name))
                })
            });
            if let Some(writer) = found.await? {
                return Ok(writer);
            }
        }
        // Of our own active resources on one target, the oldest has it.
        let oldest = self.scalers.read(|scalers| {
            let oldest = scalers
                .values()
                .filter(|it| is_on_our_target(&it.binding.namespace, &it.binding.target))
                .filter(|it| it.spec.as_ref().is_ok_and(|spec| spec.mode == Mode::Active))
                .min_by_key(|it| (&it.created, &it.binding.name))?;
            (oldest.binding.uid != ours.uid).then(|| format!("{KIND} {}", oldest.binding.name))
        });
        Ok(oldest.await?.map_or(Writer::Us, Writer::Other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recipes_scaled_object_relays_our_count_until_it_has_another_trigger() {
        let recipe = include_str!("../../../../kubernetes/keda.yaml");
        let mut object: DynamicObject =
            serde_saphyr::from_str(recipe.rsplit("---").next().unwrap()).unwrap();
        assert_eq!(relayed_service(&object).as_deref(), Some(&*service_name("shop", "api")));
        let triggers = object.data["spec"]["triggers"].as_array_mut().unwrap();
        triggers.push(serde_json::json!({"type": "cpu"}));
        assert_eq!(relayed_service(&object), None);
    }
}
