use common::{message::Tuning, service_time::ServiceTime};
use simuscale_sim::{
    Measures, Pattern, Setup, run,
    tuner::{Cause, Round},
};

use crate::setup;

fn rounds_of(setup: &Setup) -> (Measures, Vec<Round>) {
    let mut rounds = Vec::new();
    let measures = run(setup, &Pattern::Variations.traffic(5.0, 30.0, 900.0), |second| {
        rounds.extend(second.round.cloned())
    });
    (measures, rounds)
}

fn under(policy: &str) -> Setup {
    setup(policy, ServiceTime::lognormal(0.2, 0.3))
}

#[test]
fn the_papers_tuners_cure_a_high_threshold_in_bounded_steps() {
    let untuned = rounds_of(&under("latency:900ms")).0;
    for (search, most_factor) in [("random", 1.0 / 0.85), ("gradient", 1.5)] {
        let (measures, rounds) = rounds_of(&under(&format!("latency:900ms:{search}:performance")));
        assert!(
            measures.violation_pct < 0.7 * untuned.violation_pct,
            "{search}: {measures:?} {untuned:?}"
        );
        assert_eq!(rounds.len(), 30);
        for round in rounds {
            let (Tuning::Latency { threshold_s: from }, Tuning::Latency { threshold_s: to }) =
                (round.previous, round.chosen.tuning)
            else {
                panic!()
            };
            assert!((to / from).max(from / to) <= most_factor + 1e-9, "{search}: {from} to {to}");
        }
    }
}

#[test]
fn weighing_resources_raises_a_low_threshold() {
    let replicas = |policy| rounds_of(&under(policy)).0.mean_replicas;
    assert!(replicas("latency:250ms:gradient:balanced") < 0.8 * replicas("latency:250ms"));
}

#[test]
fn a_table_learned_live_is_sent_back_as_it_is() {
    let mut setup = under("fuzzy");
    setup.spec.fuzzy.pretrain = false;
    let (measures, rounds) = rounds_of(&setup);
    assert_eq!((measures.threshold_updates, rounds[0].cause), (2, Cause::Saved));
    let (Tuning::Fuzzy(live), Some(Tuning::Fuzzy(sent))) =
        (&rounds[0].previous, rounds[0].change())
    else {
        panic!()
    };
    assert!(live.updates > 30 && sent.q == live.q && !sent.pretrained);
}
