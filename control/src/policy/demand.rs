//! The demand policy: enough replicas for the load one start-up time ahead, with headroom for the
//! forecast's error and for queueing, plus what clears the backlog.

use common::{
    message::{DemandTuning, Outlook, Reason, Tuning},
    spec::ServiceSpec,
};
use serde::{Deserialize, Serialize};

use crate::{
    rule::{Advice, Needs, Proposal, Rule, Situation, whole_replicas},
    window::TrailingMax,
};

// The first seven constants were fitted on the traces of the single-setting benchmark.
/// A queue of up to this many times what the objective allows clears before a start could help.
const HARMLESS_QUEUE: f64 = 1.3;
/// The share of a start-up time for which an overload is expected to go on.
const OVERLOAD_LASTS: f64 = 0.5;
/// A backlog is cleared in this time plus one start-up time.
const LEAST_CLEARING_S: f64 = 5.0;
/// A backlog shows that the forecast was too low.
const BACKLOG_HEADROOM_FACTOR: f64 = 1.3;
/// In replicas.
const MAX_KEEP_MARGIN: f64 = 0.75;
const STEP_STANDS_FOR_STARTS: f64 = 10.0;
const IDLE_BEFORE_ZERO_S: f64 = 60.0;
/// Headroom when no count can meet the objective, and more would be wasted.
const LOAD_ALONE_HEADROOM: f64 = 1.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Demand {
    tuning: DemandTuning,
    held: TrailingMax,
    idle_s: f64,
    last_step: Option<LastStep>,
}

/// The last scale-out for load, and the busy slots that it was sized for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct LastStep {
    at_s: f64,
    replicas: u32,
    busy: f64,
}

/// One standard deviation of the slots that the expected load keeps busy.
fn deviation_slots(spec: &ServiceSpec, outlook: &Outlook, service_s: f64) -> f64 {
    let busy = outlook.ahead_rps * service_s;
    // A queue may absorb the noise of arrivals for as long as the objective leaves beyond the service time.
    let slack_s = (spec.measured_limit_s() - service_s).max(0.0);
    let noise_per_slot = (service_s / slack_s).min(1.0);
    ((outlook.spread_rps * service_s).powi(2) + noise_per_slot * busy + (0.01 * busy).powi(2))
        .sqrt()
}

/// Slots that the expected load keeps busy, with `headroom` standard deviations to spare.
fn slots_for_load(now: &Situation<'_>, service_s: f64, headroom: f64) -> f64 {
    now.outlook.ahead_rps * service_s + headroom * deviation_slots(now.spec, now.outlook, service_s)
}

/// The headroom with which the demand policy would ask for `slots` in all.
pub fn headroom_of(spec: &ServiceSpec, outlook: &Outlook, service_s: f64, slots: f64) -> f64 {
    (slots - outlook.ahead_rps * service_s) / deviation_slots(spec, outlook, service_s).max(1e-9)
}

/// What the default thresholds would want for the load alone.
pub(crate) fn replicas_for_load(now: &Situation<'_>, service_s: f64) -> u32 {
    whole_replicas(
        slots_for_load(now, service_s, DemandTuning::default().headroom)
            / f64::from(now.capacity.slots.max(1)),
    )
}

/// Extra slots to clear the queue that will stand when a replica ordered now is ready.
pub(super) fn slots_for_backlog(now: &Situation<'_>, service_s: f64) -> f64 {
    let slots = f64::from(now.capacity.slots_at_most);
    let serving = f64::from(now.seen.replicas.ready) * slots;
    let harmless =
        HARMLESS_QUEUE * serving * (now.capacity.slack_s(now.spec, service_s) / service_s).max(0.0);
    let queued = now.seen.in_flight - serving;
    if queued <= harmless {
        return 0.0;
    }
    let startup_s = now.capacity.startup_s;
    let serving_meanwhile = (serving + f64::from(now.current) * slots) / 2.0;
    let growth_s = OVERLOAD_LASTS * startup_s * (now.outlook.rps * service_s - serving_meanwhile);
    let queued_work_s = ((queued - harmless) * service_s + growth_s)
        .clamp(0.0, serving_meanwhile * now.spec.timeout_s);
    queued_work_s / (LEAST_CLEARING_S + startup_s)
}

/// A replica is stopped only when the need has fallen clearly below it, so that noise does not flap the count.
fn worth_keeping(needed: f64) -> u32 {
    whole_replicas(needed + (0.25 * needed.sqrt()).min(MAX_KEEP_MARGIN)).max(1)
}

impl Demand {
    pub(super) fn new() -> Self {
        Self {
            tuning: DemandTuning::default(),
            held: TrailingMax::default(),
            idle_s: 0.0,
            last_step: None,
        }
    }

    /// A jump in load shows as forecast errors for long afterwards. While the count that answered it
    /// stands and is enough, those are no reason for another step.
    fn without_second_step(
        &mut self,
        now: &Situation<'_>,
        service_s: f64,
        wanted_slots: f64,
    ) -> f64 {
        let (busy, slots) = (
            now.outlook.ahead_rps * service_s,
            f64::from(now.current) * f64::from(now.capacity.slots_at_most),
        );
        if wanted_slots <= slots {
            return wanted_slots;
        }
        let has_answered = |step: LastStep| {
            now.now_s - step.at_s < STEP_STANDS_FOR_STARTS * now.capacity.startup_s
                && now.current >= step.replicas
                && busy <= 1.05 * step.busy
        };
        if self.last_step.is_some_and(has_answered) && slots >= busy + 0.5 * busy.sqrt() {
            return slots;
        }
        let replicas = whole_replicas(wanted_slots / f64::from(now.capacity.slots_at_most));
        self.last_step = Some(LastStep {
            at_s: now.now_s,
            replicas,
            busy: busy.max(now.outlook.rps * service_s),
        });
        wanted_slots
    }

    fn size(&mut self, now: &Situation<'_>, advice: &Advice) -> Proposal {
        let is_idle = now.seen.rps == 0.0 && now.seen.in_flight == 0.0 && now.seen.streams == 0;
        self.idle_s = if is_idle { self.idle_s + 1.0 } else { 0.0 };
        if is_idle
            && (now.current == 0 || self.idle_s >= IDLE_BEFORE_ZERO_S.max(self.tuning.hold_s))
        {
            return Proposal::new(0, Reason::Idle);
        }
        let Some(service_s) = advice.service_s else {
            let has_only_connections = now.seen.rps + now.seen.in_flight == 0.0;
            return match now.spec.max_connections {
                Some(_) if has_only_connections => Proposal::new(1, Reason::Connections),
                _ => Proposal::new(now.current, Reason::Learning),
            };
        };

        let headroom =
            if now.capacity.out_of_reach { LOAD_ALONE_HEADROOM } else { self.tuning.headroom };
        let for_load =
            self.without_second_step(now, service_s, slots_for_load(now, service_s, headroom));
        let for_backlog =
            if advice.trusts_backlog { slots_for_backlog(now, service_s) } else { 0.0 };
        let clearing = if for_backlog > 0.0 {
            for_backlog + slots_for_load(now, service_s, headroom * BACKLOG_HEADROOM_FACTOR)
        } else {
            0.0
        };
        // While the slots are uncertain, scale out on the hopeful figure and in on the proven one.
        let (hopeful, proven) =
            (f64::from(now.capacity.slots_at_most), f64::from(now.capacity.slots.max(1)));
        let held = self.held.push(now.now_s, for_load, self.tuning.hold_s).max(clearing);

        let needed = match (hopeful > proven, now.seen.violated) {
            // A replica that refuses instead of queueing has shown its limit too.
            (true, Some(true)) if now.seen.failed_rps > 0.0 => whole_replicas(for_load / proven),
            // No queue has been seen yet, and a real limit shows as one within seconds.
            (true, Some(false) | None) => now.current,
            (true, _) if now.seen.in_flight <= f64::from(now.current) * hopeful => now.current,
            _ => whole_replicas(for_load.max(clearing) / hopeful),
        };
        let kept = worth_keeping(held / proven);
        if needed > now.current {
            Proposal::new(
                needed,
                if whole_replicas(for_load / hopeful) < needed {
                    Reason::Backlog
                } else {
                    Reason::Demand
                },
            )
        } else if kept < now.current {
            Proposal::new(kept, Reason::Surplus)
        } else if worth_keeping(for_load / proven) < now.current {
            Proposal::new(now.current, Reason::Hold)
        } else {
            Proposal::new(now.current, Reason::Fits)
        }
    }
}

impl Rule for Demand {
    fn needs(&self) -> Needs {
        Needs { burn_guard: false, ..Needs::ALL }
    }

    fn tuning(&self) -> Option<Tuning> {
        Some(Tuning::Demand(self.tuning))
    }

    fn tune(&mut self, tuning: &Tuning) -> bool {
        let Tuning::Demand(tuning) = tuning else { return false };
        self.tuning = *tuning;
        true
    }

    fn propose(&mut self, now: &Situation<'_>, advice: &Advice) -> Option<Proposal> {
        Some(self.size(now, advice))
    }
}
