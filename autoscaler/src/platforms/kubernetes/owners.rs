//! Other autoscalers that point at the same target.

use common::spec::Mode;
use kube::{Client, ResourceExt, api::DynamicObject, runtime::watcher};

use super::{
    mirror::{Absent, Mirror},
    resource::{Binding, KIND, LatencyScaler, TargetRef},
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
            };
            (kind, Mirror::start(api, watcher::Config::default(), absent, reduce))
        });
        Self { rivals, scalers }
    }

    /// An error until every kind has been listed, so that nothing is written in ignorance.
    pub(super) async fn of(&self, ours: &Binding) -> anyhow::Result<Option<String>> {
        let is_on_our_target = |namespace: &str, target: &TargetRef| {
            namespace == ours.namespace && target.is_same_as(&ours.target)
        };
        for (kind, mirror) in &self.rivals {
            let found = mirror.read(|rivals| {
                let rival =
                    rivals.values().find(|it| is_on_our_target(&it.namespace, &it.target))?;
                Some(format!("{kind} {}", rival.name))
            });
            if let Some(owner) = found.await? {
                return Ok(Some(owner));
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
        oldest.await
    }
}
