//! Services that are removed, not scaled, or not heard.

use common::{
    Name,
    message::{ClusterStatus, ClusterStatusWithRoster, Roster, Stamp},
};

use super::rig::{Rig, key};
use crate::view::State;

fn list(rig: &mut Rig, stamp: Stamp, scaled: &[&str], unscaled: &[&str]) {
    let [scaled, unscaled] =
        [scaled, unscaled].map(|names| names.iter().map(|name| Name::sanitized(name)).collect());
    let status = ClusterStatus {
        cluster: key().cluster,
        stamp,
        nodes: Vec::new(),
        services: Default::default(),
        refused_publishes: 0,
    };
    rig.deliver(&ClusterStatusWithRoster {
        status,
        roster: Some(Roster { scaled, unscaled }),
        unlisted_nodes: 0,
    });
    rig.coordinator.each_second(rig.coordinator.outlets.boot.uptime_s());
}

fn absent(rig: &Rig) -> Vec<(String, State)> {
    let all = rig.coordinator.absent_services(rig.coordinator.outlets.boot.uptime_s());
    all.into_iter().map(|it| (it.service.to_string(), it.health.state)).collect()
}

#[tokio::test]
async fn a_removed_service_goes_for_good_and_one_without_an_objective_shows() {
    let mut rig = Rig::start().await;
    rig.decide();
    let stamp = rig.decision.stamp;
    let after = |seconds: f64| Stamp { uptime_s: stamp.uptime_s + seconds, ..stamp };
    list(&mut rig, after(-1.0), &[], &[]);
    assert_eq!(rig.coordinator.services.len(), 1, "that list is older than the service");
    list(&mut rig, after(1.0), &["api"], &["web"]);
    assert_eq!(
        (rig.coordinator.services.len(), absent(&rig)),
        (1, vec![("web".into(), State::NotScaled)])
    );
    list(&mut rig, after(2.0), &[], &[]);
    assert!(rig.coordinator.services.is_empty() && absent(&rig).is_empty());
    assert_eq!(absent(&rig.restart().await), []);
}

#[tokio::test]
async fn a_restarted_autoscaler_is_given_time_to_find_its_services() {
    let mut rig = Rig::start().await;
    rig.decide();
    for (uptime_s, left) in [(10.0, 1), (40.0, 0)] {
        let stamp =
            Stamp { boot_id: rig.decision.stamp.boot_id + 1, uptime_s, ..rig.decision.stamp };
        list(&mut rig, stamp, &[], &[]);
        assert_eq!(rig.coordinator.services.len(), left);
    }
}

#[tokio::test]
async fn a_silent_autoscaler_is_named_also_after_our_own_restart() {
    let mut rig = Rig::start().await;
    rig.decide();
    for is_restarted in [false, true] {
        if is_restarted {
            rig = rig.restart().await;
            assert_eq!(absent(&rig), [("api".into(), State::Unknown)]);
        }
        let silent = |now_s| {
            rig.coordinator.silent_autoscalers(now_s, &rig.coordinator.absent_services(now_s))
        };
        assert_eq!(silent(1.0), [""; 0]);
        assert!(silent(600.0).concat().contains("autoscaler of cluster edge is silent"));
    }
}
