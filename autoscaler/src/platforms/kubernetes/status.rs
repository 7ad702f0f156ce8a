//! What a resource's status says.

use common::{
    message::{Condition, Decision, Sight},
    spec::Mode,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A longer gap between decisions is an outage, and counts for no usage.
const LONGEST_TICK_S: f64 = 5.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StatusCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: String,
}

/// What we would have used against what was used, since shadow mode began.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ShadowUsage {
    seconds: f64,
    used_replica_seconds: f64,
    recommended_replica_seconds: f64,
}

/// The parts of a status that depend on earlier ones, and so pass from one leader to the next.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ScalerStatus {
    conditions: Vec<StatusCondition>,
    shadow: Option<ShadowUsage>,
    last_scale_time: Option<String>,
    #[serde(skip)]
    decided_at_s: Option<f64>,
}

pub(super) fn knows_target(decision: &Decision) -> bool {
    !decision.step.verdict.conditions.contains(&Condition::TargetUnavailable)
}

/// A condition's remedy, with the particulars.
pub(super) fn explain(condition: Condition, decision: &Decision) -> String {
    let has_notes = matches!(
        condition,
        Condition::OwnedByAnother | Condition::TargetUnavailable | Condition::ClockSkew
    );
    let notes = decision.notes.iter().filter(|_| has_notes).map(String::as_str);
    notes.chain([condition.explanation()]).collect::<Vec<_>>().join("; ")
}

impl ScalerStatus {
    /// Takes each second's decision.
    pub(super) fn absorb(&mut self, decision: &Decision, now: &str) {
        let (seen, verdict) = (&decision.step.observation, &decision.step.verdict);
        let now_s = decision.stamp.uptime_s;
        let elapsed_s = self.decided_at_s.replace(now_s).map_or(0.0, |at_s| now_s - at_s);
        if decision.writes {
            self.shadow = None;
            if verdict.replicas != verdict.previous {
                self.last_scale_time = Some(now.to_owned());
            }
        } else if knows_target(decision) && seen.sight != Sight::Blind && elapsed_s < LONGEST_TICK_S
        {
            let shadow = self.shadow.get_or_insert_default();
            shadow.seconds += elapsed_s;
            shadow.used_replica_seconds += elapsed_s * f64::from(seen.replicas.alive());
            shadow.recommended_replica_seconds += elapsed_s * f64::from(verdict.replicas);
        }

        let first_of = |candidates: &[Condition]| {
            let found = candidates.iter().find(|it| verdict.conditions.contains(it))?;
            Some((false, found.name(), explain(*found, decision)))
        };
        let ready = first_of(&[Condition::TargetUnavailable, Condition::NoData]);
        let scaling = first_of(&[
            Condition::OwnedByAnother,
            Condition::SetToZero,
            Condition::TargetUnavailable,
        ]);
        let scaling = scaling.unwrap_or(match decision.spec.mode {
            Mode::Active => (true, "Active", "SimuScale sets the count".into()),
            Mode::Shadow => (false, "Shadow", "SimuScale only recommends; set mode: active".into()),
        });
        let standing = [
            ("Ready", ready.unwrap_or((true, "Deciding", "target and telemetry are read".into()))),
            ("Scaling", scaling),
        ];
        let raised = verdict.conditions.iter();
        let raised = raised.map(|it| (it.name(), (true, it.name(), explain(*it, decision))));
        self.set_conditions(standing.into_iter().chain(raised), now);
    }

    pub(super) fn refuse(&mut self, problem: &str, now: &str) {
        let refusal = |name| (name, (false, "InvalidSpec", problem.to_owned()));
        self.set_conditions(["Ready", "Scaling"].map(refusal).into_iter(), now);
    }

    fn set_conditions<'a>(
        &mut self,
        conditions: impl Iterator<Item = (&'a str, (bool, &'a str, String))>,
        now: &str,
    ) {
        let conditions = conditions.map(|(name, (holds, reason, message))| {
            let status = if holds { "True" } else { "False" };
            let same = self.conditions.iter().find(|it| it.r#type == name && it.status == status);
            StatusCondition {
                r#type: name.to_owned(),
                status: status.to_owned(),
                reason: reason.to_owned(),
                message,
                last_transition_time: same.map_or(now, |it| &it.last_transition_time).to_owned(),
            }
        });
        self.conditions = conditions.collect();
    }

    /// The fields whose change is worth a write of its own. A null removes a field.
    pub(super) fn news(&self, decision: Option<&Decision>) -> Value {
        let step = decision.map(|decision| &decision.step);
        json!({
            "conditions": self.conditions,
            "service": decision.map(|decision| &decision.service),
            "objective": decision.map(|decision| decision.spec.objective_text()),
            "mode": decision.map(|decision| decision.spec.mode),
            "currentReplicas": step.map(|step| step.observation.replicas.alive()),
            "readyReplicas": step.map(|step| step.observation.replicas.ready),
            "desiredReplicas": step.map(|step| step.verdict.replicas),
            "reason": step.map(|step| step.verdict.reason.name()),
            "message": step.map(|step| step.verdict.reason.explanation()),
            "thresholds": decision.and_then(Decision::thresholds_text),
            "thresholdsVersion": decision.map(|decision| decision.thresholds_version),
            "lastScaleTime": self.last_scale_time,
        })
    }

    /// Changes each second, so it is written only along with news, or now and then.
    pub(super) fn shadow(&self) -> Value {
        self.shadow.as_ref().filter(|shadow| shadow.seconds > 0.0).map_or(Value::Null, |shadow| {
            let mean =
                |replica_seconds: f64| (replica_seconds / shadow.seconds * 10.0).round() / 10.0;
            let mut fields = json!(shadow);
            fields["meanUsed"] = mean(shadow.used_replica_seconds).into();
            fields["meanRecommended"] = mean(shadow.recommended_replica_seconds).into();
            fields
        })
    }
}
