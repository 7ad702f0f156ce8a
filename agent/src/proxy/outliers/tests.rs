use super::*;

const TIMEOUT_S: f64 = 30.0;

#[derive(Default)]
struct Gateway {
    detector: OutlierDetector,
    now_s: f64,
}

fn address(index: usize) -> SocketAddr {
    ([127, 0, 0, 1], index as u16).into()
}

fn answers(served: u32, failed: u32) -> Outcomes {
    let sent = served + failed;
    Outcomes { sent, served, failed, has_answered: sent > 0, ..Outcomes::default() }
}

const HANGS: Outcomes = Outcomes {
    sent: 1,
    served: 0,
    failed: 0,
    unanswered: 1,
    timed_out: 1,
    open: 1,
    has_answered: false,
};

impl Gateway {
    /// One second, in which those in rotation have these outcomes. Returns who is ejected.
    fn second(&mut self, outcomes: &[Outcomes]) -> Vec<usize> {
        self.now_s += 1.0;
        let latest = outcomes.iter().enumerate().map(|(index, outcomes)| {
            let is_ejected = self.detector.is_ejected(address(index));
            (address(index), if is_ejected { Outcomes::default() } else { *outcomes })
        });
        let latest: Vec<_> = latest.collect();
        self.detector.review(self.now_s, TIMEOUT_S, &latest);
        (0..outcomes.len()).filter(|index| self.detector.is_ejected(address(*index))).collect()
    }

    fn run(&mut self, seconds: usize, outcomes: &[Outcomes]) -> Vec<usize> {
        (0..seconds).map(|_| self.second(outcomes)).collect::<Vec<_>>().pop().unwrap()
    }

    fn doubt(&self, index: usize) -> Option<Doubt> {
        self.detector.doubt(self.now_s, TIMEOUT_S, address(index))
    }
}

#[test]
fn an_outlier_gets_a_second_chance_and_is_cleared_if_it_takes_it() {
    let (good, bad) = (answers(10, 0), answers(0, 20));
    for (again, doubt) in [(bad, Some(Doubt::Broken)), (good, None)] {
        let mut gateway = Gateway::default();
        gateway.run(60, &[good; 3]);
        assert_eq!(gateway.run(3, &[good, bad, good]), [1]);
        assert_eq!(gateway.doubt(1), Some(Doubt::Outlier));
        gateway.run(7, &[good, again, good]);
        assert_eq!(gateway.doubt(1), doubt);
    }
}

#[test]
fn failures_that_all_share_break_no_replica_at_any_rate() {
    let mut chance = fastrand::Rng::with_seed(1);
    for (count, most_requests) in [(2, 1), (2, 40), (5, 1), (5, 8), (20, 8)] {
        let mut gateway = Gateway::default();
        for second in 0..4_000 {
            let failed_share = [0.0, 1.0, 0.0, 0.5, 0.9, 0.2][second / 40 % 6];
            let draw = |_| {
                let sent = chance.u32(0..=most_requests);
                let failed = (0..sent).filter(|_| chance.f64() < failed_share).count() as u32;
                answers(sent - failed, failed)
            };
            gateway.second(&(0..count).map(draw).collect::<Vec<_>>());
            assert!((0..count).all(|index| gateway.doubt(index) < Some(Doubt::Broken)));
        }
    }
}

#[test]
fn a_replica_that_serves_its_share_is_not_blamed_for_a_clients_bad_requests() {
    let outcomes = [answers(5, 100), answers(5, 0), answers(6, 0)];
    assert_eq!(Gateway::default().run(2, &outcomes), [0; 0]);
}

#[test]
fn most_replicas_are_never_out_even_after_others_have_gone() {
    let (mut gateway, good) = (Gateway::default(), answers(10, 0));
    assert_eq!(gateway.run(40, &[HANGS, HANGS, HANGS, HANGS, good]), [0, 1]);
    assert_eq!(gateway.second(&[HANGS; 2]), [0]);
    assert_eq!(gateway.second(&[HANGS]), [0; 0]);
    assert_eq!(gateway.doubt(0), Some(Doubt::Silent));
}

#[test]
fn one_request_without_an_answer_is_no_silence() {
    let mut gateway = Gateway::default();
    gateway.second(&[HANGS]);
    gateway.run(100, &[Outcomes::default()]);
    assert_eq!(gateway.doubt(0), None);
}

#[test]
fn long_calls_are_no_silence_though_one_is_cancelled() {
    let (mut gateway, waiting) = (Gateway::default(), Outcomes { open: 4, ..Outcomes::default() });
    gateway.second(&[Outcomes { sent: 5, unanswered: 1, ..waiting }]);
    gateway.run(100, &[waiting]);
    assert_eq!(gateway.doubt(0), None);
}

#[test]
fn a_new_replica_needs_proof_only_while_there_is_traffic() {
    let (mut gateway, idle) = (Gateway::default(), Outcomes::default());
    gateway.run(5, &[answers(1, 0), idle]);
    assert_eq!([gateway.doubt(0), gateway.doubt(1)], [None, Some(Doubt::Unproven)]);
    gateway.run(10, &[idle; 2]);
    assert_eq!(gateway.doubt(1), None);
}
