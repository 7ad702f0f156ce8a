use common::service_time::{Gaussian, ServiceTime};
use simuscale_sim::{
    Sampler,
    fit::{self, Distance, Distances, Family, Inference, Swarm},
    seeded,
};

use crate::assert_within;

fn draws(model: &ServiceTime, stream: u64) -> Vec<f64> {
    let (sampler, mut rng) = (Sampler::new(model), seeded(7, stream));
    (0..4_000).map(|_| sampler.draw(&mut rng)).collect()
}

fn two_peaks() -> ServiceTime {
    let part = |weight, mean_s| Gaussian { weight, mean_s, sd_s: 0.002 };
    ServiceTime::Mixture { components: vec![part(0.7, 0.01), part(0.3, 0.05)] }
}

#[test]
fn each_family_recovers_its_own_and_beats_another() {
    for (family, truth, rival) in [
        (Family::Exponential, ServiceTime::Exponential { mean_s: 0.2 }, Family::Normal),
        (Family::Normal, ServiceTime::Normal { mean_s: 0.2, sd_s: 0.05 }, Family::Lognormal),
        (Family::Lognormal, ServiceTime::lognormal(0.2, 0.6), Family::Normal),
        (
            Family::ShiftedLognormal,
            ServiceTime::Lognormal { mu: -4.0, sigma: 1.0, shift_s: 0.1 },
            Family::Lognormal,
        ),
        (Family::Pareto, ServiceTime::Pareto { scale_s: 0.1, shape: 3.0 }, Family::Lognormal),
        (Family::Mixture(2), two_peaks(), Family::Lognormal),
        (Family::Empirical, two_peaks(), Family::Normal),
    ] {
        let times_s = draws(&truth, 0);
        assert_eq!(fit::compare(&times_s, &[rival, family], 1)[0].family, family);
        let fitted = family.fit(&fit::sorted(times_s)).unwrap();
        for share in [0.1, 0.5, 0.9] {
            assert_within(
                0.05,
                fit::model_quantile(&fitted, share),
                fit::model_quantile(&truth, share),
            );
        }
    }
}

#[test]
fn distances_are_those_of_a_small_example() {
    let found = Distances::between(&[1.0, 2.0, 3.0, 4.0], &[2.0, 6.0]);
    assert_eq!(
        found,
        Distances { wasserstein_s: 1.5, kolmogorov_smirnov: 0.5, mann_whitney: 2.5 / 8.0 }
    );
}

#[test]
fn a_warm_up_is_left_out_and_a_later_outlier_is_not() {
    let mut times_s = draws(&ServiceTime::lognormal(0.02, 0.2), 0);
    times_s[200] = 5.0;
    assert_eq!(fit::warm_up_count(&times_s), 0);
    times_s.splice(0..0, [9.0, 3.0, 0.02, 1.0]);
    assert_eq!(fit::warm_up_count(&times_s), 4);
}

#[test]
fn inference_finds_the_service_that_has_no_timings() {
    let (timed, hidden) = (two_peaks(), ServiceTime::Normal { mean_s: 0.06, sd_s: 0.003 });
    let end_to_end_s: Vec<f64> =
        draws(&timed, 1).iter().zip(draws(&hidden, 2)).map(|(a, b)| a + b).collect();
    let inference = Inference {
        end_to_end_s: &end_to_end_s,
        own_times_s: &[Some(draws(&timed, 3)), None],
        rps: None,
        family: Family::Mixture(2),
        distance: Distance::Wasserstein,
        swarm: Swarm::default(),
        seed: 1,
    };
    let inferred = inference.run().unwrap();
    assert!(inferred.distances.wasserstein_s < 0.03 * 0.082, "{:?}", inferred.distances);
    assert!(inferred.distances.wasserstein_s < inferred.distances_at_start.wasserstein_s / 2.0);
    assert_within(0.05, inferred.chain.services[1].mean_s(), 0.06);
}
